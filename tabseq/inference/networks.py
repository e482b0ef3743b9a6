"""The fitted encoder and supervised networks, with their lag features, as one recurrence over a log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lags import LagRecurrence
from tabseq.inference.state import get_state_name, read_state, write_state
from tabseq.nn.backbone import Backbone, BackboneOutput
from tabseq.nn.batch import Batch, Cutoffs
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import LAGS, NETWORK_SCORES, STATES, VECTOR, Blocks
from tabseq.sequences.recurrence import Chunk, State
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.runner import create_task_runner
from tabseq.training.tensors import create_batch, to_tensor

LAST_TIME_STATE = "networks.last_time"  # the time of each history's latest step; NaN without one

type Head = Callable[[BackboneOutput, Cutoffs], Tensor]


@dataclass(frozen=True)
class NetworkRecurrence:
    """Gives each row the blocks `VECTOR`, `LAGS` and `NETWORK_SCORES`, of those parts that are not None.

    A related history gives `STATES` instead of scores, which the first history's networks then read from its rows.
    Without `lags`, the first history gives `STATES` too: the summaries that the networks' heads would read.

    In the state, the encoder is the first network, and the folds' networks follow it.
    """

    schema: Schema
    encoder: SelfSupervisedEncoder | None
    fold_ensemble: FoldEnsemble | None
    lags: JoinedLags | LagRecurrence | None  # the scores of `fold_ensemble` need them
    device: torch.device
    history_index: int = 0

    @cached_property
    def _backbones(self) -> list[Backbone]:
        backbones = [self.encoder.to(self.device).backbone] if self.encoder else []
        if self.fold_ensemble:
            networks = self.fold_ensemble.networks
            backbones += [network.to(self.device).get_backbone(self.history_index) for network in networks]
        return backbones

    @property
    def block_widths(self) -> dict[str, int]:
        widths = {}
        if self.encoder:
            widths[VECTOR] = self.encoder.vector_width
        if self.lags:
            widths |= self.lags.block_widths
        if self.fold_ensemble and self.history_index:
            widths[STATES] = len(self.fold_ensemble.networks) * self._backbones[-1].recent_state_width
        elif self.fold_ensemble and not self.lags:
            widths[STATES] = len(self.fold_ensemble.networks) * self._backbones[-1].summary_width
        elif self.fold_ensemble:
            widths[NETWORK_SCORES] = self.fold_ensemble.target.output_count
        return widths

    def create_state(self, history_count: int) -> State:
        state = {LAST_TIME_STATE: np.full(history_count, np.nan)}
        if self.lags:
            state |= self.lags.create_state(history_count)
        for index, backbone in enumerate(self._backbones):
            for name, width in backbone.state_widths.items():
                state[get_state_name(index, name)] = np.zeros((history_count, width), np.float32)
        return state

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        batch = create_batch(self.schema, chunk.steps, chunk.offsets, self.device)
        if len(chunk.rows):
            blocks = self._compute_blocks(chunk, batch, state)
        else:  # as in a stream's update
            self._update_state(chunk, batch, state)
            blocks = {name: np.empty((0, width), np.float32) for name, width in self.block_widths.items()}
        has_steps = np.diff(chunk.offsets) > 0
        last_steps = chunk.offsets[1:][has_steps] - 1
        state[LAST_TIME_STATE][chunk.slots[has_steps]] = chunk.steps.time[last_steps]
        return blocks

    def _update_state(self, chunk: Chunk, batch: Batch, state: State) -> None:
        @torch.inference_mode()
        def advance_backbone(index: int) -> None:  # discards the output, which has a state for every step
            self._advance_backbone(index, batch, chunk, state)

        tasks: list[Callable[[], object]] = [partial(self.lags.advance_state, chunk, state)] if self.lags else []
        tasks += [partial(advance_backbone, index) for index in range(len(self._backbones))]
        create_task_runner(self.device).run_sized_tasks(tasks, chunk.size)

    def _compute_blocks(self, chunk: Chunk, batch: Batch, state: State) -> Blocks:
        cutoffs = self._create_cutoffs(chunk, state)
        blocks = self.lags.advance_state(chunk, state) if self.lags else {}

        @torch.inference_mode()
        def run_network(index: int, head: Head) -> np.ndarray:
            return head(self._advance_backbone(index, batch, chunk, state), cutoffs).cpu().numpy()

        tasks = [partial(run_network, index, head) for index, head in enumerate(self._list_heads(chunk, blocks))]
        outputs = create_task_runner(self.device).run_sized_tasks(tasks, chunk.size)
        if self.encoder:
            blocks[VECTOR] = outputs.pop(0)
        if STATES in self.block_widths:
            blocks[STATES] = np.hstack(outputs)
        elif self.fold_ensemble:
            blocks[NETWORK_SCORES] = self.fold_ensemble.combine_scores(chunk.rows, np.stack(outputs), blocks[LAGS])
        return blocks

    def _create_cutoffs(self, chunk: Chunk, state: State) -> Cutoffs:
        idle_times = chunk.rows.cutoff - chunk.find_latest_times(state[LAST_TIME_STATE])
        return Cutoffs(
            history=to_tensor(chunk.row_history, self.device),
            end=to_tensor(chunk.row_end, self.device),
            idle_time=to_tensor(self.schema.normalize_gaps(idle_times), self.device),
        )

    def _list_heads(self, chunk: Chunk, lag_blocks: Blocks) -> list[Head]:
        """One for each of `_backbones`."""
        heads: list[Head] = [self.encoder] if self.encoder else []
        ensemble = self.fold_ensemble
        if ensemble is None:
            return heads
        if self.history_index:
            return heads + [backbone.read_recent_state for backbone in self._backbones[len(heads) :]]
        if not self.lags:
            return heads + [backbone.summarize_cutoffs for backbone in self._backbones[len(heads) :]]
        context = ensemble.create_context(self.schema, chunk.rows, lag_blocks[LAGS], self.device)
        fold_count = len(ensemble.networks)
        states = [
            to_tensor(block, self.device).chunk(fold_count, 1) for block in chunk.rows.read_related_blocks(STATES)
        ]
        return heads + [
            partial(ensemble.compute_scores, fold, context, [history[fold] for history in states])
            for fold in range(fold_count)
        ]

    def _advance_backbone(self, index: int, batch: Batch, chunk: Chunk, state: State) -> BackboneOutput:
        backbone = self._backbones[index]
        output = backbone(batch, read_state(state, index, backbone.state_widths, chunk.slots, self.device))
        if chunk.first_retained_history < len(chunk.slots):
            write_state(state, index, output.select_final_state(), chunk.slots)
        return output
