"""Draws random cutoffs in a batch, and computes what follows each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tabseq.nn.anchors import compute_prefix_sums, compute_range_means
from tabseq.nn.batch import Batch, Cutoffs
from tabseq.nn.constants import get_constant
from tabseq.nn.noise import Noise
from tabseq.nn.ragged import accumulate_gaps, find_row_histories

DRAWS_PER_POSITION = 4  # a draw is rejected if an event falls within its idle time
LOG_COUNT_CENTER = 1.0


@dataclass(frozen=True)
class Positions:
    """The cutoffs at which a batch makes predictions."""

    steps: Tensor  # the last one before the cutoff
    history: Tensor
    history_ends: Tensor
    end_gaps: Tensor  # from the history's last step until its next event, or until the end of what was read
    idle_times: Tensor
    is_accepted: Tensor  # if not, the idle time is zero in place of the one that was drawn

    @property
    def cutoffs(self) -> Cutoffs:
        return Cutoffs(self.history, self.steps + 1, self.idle_times)

    @property
    def has_next(self) -> Tensor:
        return self.steps + 1 < self.history_ends

    @property
    def next_steps(self) -> Tensor:
        """A history's last step is its own next step."""
        return (self.steps + 1).minimum(self.history_ends - 1)


class Targets(NamedTuple):
    values: Tensor
    is_known: Tensor  # broadcasts to `values`


def draw_items(items: Tensor, count: int, noise: Noise) -> Tensor:
    return items[(noise.draw_uniform(count) * len(items)).long().clamp(max=len(items) - 1)]


def draw_positions(
    batch: Batch, scored_steps: Tensor, end_gaps: Tensor, idle_times: Tensor, count: int, noise: Noise
) -> Positions:
    """An idle time is drawn independently of the next event, and then rejected if that event is earlier.

    One that was drawn within the gap would reveal its length. `end_gaps` has a value for each history.
    """
    steps = draw_items(scored_steps, DRAWS_PER_POSITION * count, noise)
    idle_times = draw_items(idle_times, len(steps), noise)
    history = find_row_histories(batch.offsets, len(batch))[steps]
    is_last = steps + 1 == batch.offsets[history + 1]
    is_accepted = idle_times <= torch.where(is_last, end_gaps[history], batch.gap.roll(-1)[steps])
    selected = is_accepted.int().argsort(stable=True, descending=True)[:count]
    history = history[selected]
    return Positions(
        steps=steps[selected],
        history=history,
        history_ends=batch.offsets[history + 1],
        end_gaps=end_gaps[history],
        idle_times=(idle_times * is_accepted)[selected],
        is_accepted=is_accepted[selected],
    )


def compute_future_means(batch: Batch, positions: Positions, horizons: Sequence[int]) -> Targets:
    """Of shape (position, horizon, channel). The channels are the values, the log gap and the log event count."""
    channels = torch.cat([batch.values, batch.gap.log1p()[:, None], batch.event_counts.log()[:, None]], 1)
    starts = positions.steps[:, None] + 1
    ends = (starts + get_constant(horizons, starts)).minimum(positions.history_ends[:, None])
    means, observed_counts = compute_range_means(compute_prefix_sums(channels), starts, ends)
    return Targets(means, observed_counts > 0)


def compute_activity(batch: Batch, positions: Positions, time_horizons: Sequence[float]) -> Targets:
    """Of shape (position, target, horizon): whether there is an event, and the log counts of steps and of events.

    A horizon that passes the end of what was read is unknown, even if it has events.
    """
    times = accumulate_gaps(batch.gap)
    end_times = (times[positions.steps] + positions.idle_times)[:, None] + get_constant(time_horizons, times)
    read_until = times[positions.history_ends - 1] + positions.end_gaps
    is_known = (end_times <= read_until[:, None]) & positions.is_accepted[:, None]
    starts = positions.steps[:, None] + 1
    ends = torch.searchsorted(times, end_times).minimum(positions.history_ends[:, None]).maximum(starts)
    event_totals = functional.pad(accumulate_gaps(batch.event_counts), (1, 0))
    step_counts = (ends - starts).float()
    event_counts = (event_totals[ends] - event_totals[starts]).float()
    log_counts = [counts.log1p() - LOG_COUNT_CENTER for counts in (step_counts, event_counts)]
    return Targets(torch.stack([step_counts.clamp(max=1), *log_counts], 1), is_known[:, None])


def compute_category_rates(step_counts: Tensor, positions: Positions, horizon: int) -> Tensor:
    """The square roots of the mean `step_counts`, of shape (step, category), over the next `horizon` steps."""
    totals = functional.pad(step_counts.cumsum(0), (0, 0, 1, 0))
    starts = positions.steps + 1
    ends = (starts + horizon).minimum(positions.history_ends)
    return ((totals[ends] - totals[starts]) / (ends - starts).clamp(min=1)[:, None]).sqrt()
