"""Steps as tensors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tabseq.nn.ragged import compute_offsets, concatenate_ranges, find_row_histories

# These have a row for each step.
_STEP_FIELDS = ("values", "gap", "event_counts", "calendar", "bags", "first_event", "baselines", "target_codes")


@dataclass(frozen=True)
class Batch:
    """The steps of several histories. Durations are in units of the log's typical gap."""

    offsets: Tensor  # where each history starts, and where the last one ends
    values: Tensor  # (step, value), scaled; NaN where missing
    gap: Tensor  # the time since the previous step
    event_counts: Tensor
    calendar: Tensor  # (step, calendar feature)
    bags: Tensor  # column c of step s holds codes[bags[s, c] : bags[s, c + 1]]
    codes: Tensor
    weights: Tensor  # how often each code occurs in its step
    first_event: Tensor  # the index of the step's first event in `text_bytes`
    text_bytes: Tensor  # (event, text column, byte)
    baselines: Tensor | None = None  # (step, level and scale, forecast target) in float64: the units of those values
    target_codes: Tensor | None = None  # (step, category column): what a detector is trained to predict; -1 for none

    def __len__(self) -> int:
        return len(self.gap)

    @property
    def history_count(self) -> int:
        return len(self.offsets) - 1

    def to(self, device: torch.device) -> "Batch":
        return Batch(**{name: tensor.to(device) for name, tensor in vars(self).items() if tensor is not None})

    def _get_step_tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name in _STEP_FIELDS if (tensor := getattr(self, name)) is not None}

    def select_windows(self, starts: Tensor, lengths: Tensor, total_length: int) -> "Batch":
        """Ranges of consecutive steps, each as a history of its own."""
        index = concatenate_ranges(starts, lengths, total_length)
        return replace(self.select_steps(index), offsets=compute_offsets(lengths))

    def select_steps(self, index: Tensor) -> "Batch":
        """`offsets` is left unchanged, for the caller to replace."""
        selected = {name: tensor.index_select(0, index) for name, tensor in self._get_step_tensors().items()}
        return replace(self, **selected)

    def reverse_steps(self) -> "Batch":
        """All steps in reverse order, so that each history runs backward in time."""
        is_boundary = torch.zeros(len(self) + 1, dtype=torch.bool, device=self.gap.device)
        is_boundary = is_boundary.index_fill(0, self.offsets, True)
        gap_to_next = self.gap.roll(-1).masked_fill(is_boundary[1:], 0)
        step_fields = self._get_step_tensors() | {"gap": gap_to_next}
        flipped = {name: tensor.flip(0) for name, tensor in step_fields.items()}
        return replace(self, offsets=len(self) - self.offsets.flip(0), **flipped)

    def find_history_bounds(self) -> tuple[Tensor, Tensor]:
        """Per step, the index of its history's first step, and one past that of its last."""
        history = find_row_histories(self.offsets, len(self))
        return self.offsets[history], self.offsets[history + 1]

    def get_single_codes(self) -> Tensor:
        """If every bag has exactly one entry, the codes as (step, column), with -1 where the weight is zero."""
        entries = self.bags[:, :-1]
        return torch.where(self.weights[entries] > 0, self.codes[entries].long(), -1)

    def replace_single_codes(self, codes: Tensor) -> "Batch":
        """The inverse of `get_single_codes`."""
        step_count, column_count = codes.shape
        first_entries = torch.arange(step_count, device=codes.device) * column_count
        bags = first_entries[:, None] + torch.arange(column_count + 1, device=codes.device)
        codes = codes.flatten()
        return replace(self, bags=bags, codes=codes.clamp(min=0).int(), weights=(codes >= 0).float())


@dataclass(frozen=True)
class Cutoffs:
    """The positions in a batch at which a history is summarized."""

    history: Tensor  # the index of each cutoff's history
    end: Tensor  # one past the last step before the cutoff
    idle_time: Tensor  # from that step to the cutoff, in typical gaps
