"""What an explanation reads about a batch of rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tabseq.attribution.occlusion import PrefixedRecurrence
from tabseq.features.lag_spec import Channel, ChannelType, LagFeature
from tabseq.features.lags import LagRecurrence
from tabseq.sequences.blocks import LAGS, Blocks
from tabseq.sequences.recurrence import Chunk, Recurrence, State
from tabseq.sequences.rows import Rows

OBSERVED_LAGS = "observed_lags"
MISSING_MARKER = -1e35  # the lowest value that the lag kernels write
IDLE_TIME = LagFeature("events_since", Channel(ChannelType.EVENT_COUNT), "since", None, 0.0)


@dataclass(frozen=True)
class ExplanationInputs:
    rows: Rows
    blocks: Blocks  # those that the ensemble reads
    histories: list[Blocks]  # for each history, its occluded blocks and, for descriptions, `OBSERVED_LAGS`
    bags: sparse.csr_array | None  # (row, term), normalized; None without a bag model

    def __getitem__(self, selection: slice) -> "ExplanationInputs":
        return ExplanationInputs(
            rows=self.rows[selection],
            blocks=select_rows(self.blocks, selection),
            histories=[select_rows(blocks, selection) for blocks in self.histories],
            bags=None if self.bags is None else self.bags[selection],
        )


def select_rows(blocks: Blocks, selection: slice | np.ndarray) -> Blocks:
    return {name: block[selection] for name, block in blocks.items()}


def is_total(feature: LagFeature) -> bool:
    """Whether it adds up events, so that its zero for a history without any is a true value."""
    return feature.season is None and feature.statistic in ("count", "sum", "fraction")


@dataclass(frozen=True)
class ObservedLagRecurrence:
    """Gives the lag features with NaN instead of each fill value, and then the time since the history's last event.

    A fill value is a typical one, so only a second pass can distinguish it from an observation.
    """

    lags: LagRecurrence

    @cached_property
    def _marked_lags(self) -> Recurrence:
        spec = self.lags.spec
        features = [
            feature if is_total(feature) else replace(feature, fill_value=MISSING_MARKER)
            for feature in [*spec.features, IDLE_TIME]
        ]
        return PrefixedRecurrence(replace(self.lags, spec=replace(spec, features=features)), "observed.")

    @property
    def block_widths(self) -> dict[str, int]:
        return {OBSERVED_LAGS: self._marked_lags.block_widths[LAGS]}

    def create_state(self, history_count: int) -> State:
        return self._marked_lags.create_state(history_count)

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        lags = self._marked_lags.advance_state(chunk, state)[LAGS]
        return {OBSERVED_LAGS: np.where(lags <= MISSING_MARKER, np.nan, lags)}
