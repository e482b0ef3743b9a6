"""An ensemble on top of its features, as one recurrence."""

from dataclasses import dataclass

from tabseq.ensemble.ensemble import Ensemble
from tabseq.parallel import TaskRunner
from tabseq.sequences.blocks import MODEL_SCORES, Blocks
from tabseq.sequences.recurrence import Chunk, Recurrence, State


@dataclass(frozen=True)
class EnsembleRecurrence:
    features: Recurrence
    ensemble: Ensemble
    runner: TaskRunner

    @property
    def block_widths(self) -> dict[str, int]:
        return {MODEL_SCORES: len(self.ensemble.prior)}

    def create_state(self, history_count: int) -> State:
        return self.features.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = self.features.advance_state(chunk, state)
        return {MODEL_SCORES: self.ensemble.predict_scores(chunk.rows, blocks, self.runner)}
