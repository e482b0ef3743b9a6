"""Index arithmetic on ragged tensors: history `i` has rows `offsets[i]` to `offsets[i + 1]`."""

import torch
from torch import Tensor
from torch.nn import functional


def select_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, by the operation whose gradient is deterministic on this device (PyTorch's notes list them)."""
    if not table.is_cpu:
        return table[index]
    return table.index_select(0, index) if index.ndim == 1 else functional.embedding(index, table)


def gather_columns(table: Tensor, index: Tensor) -> Tensor:
    """`table[:, index]`, likewise."""
    if not table.is_cpu:
        return table[:, index]
    return table.gather(1, index.flatten().expand(len(table), -1)).view(len(table), *index.shape)


def sum_rows(rows: Tensor, index: Tensor, group_count: int) -> Tensor:
    """Row `i` of the result is the sum of the `rows` whose `index` is `i`. It is deterministic on every device."""
    sums = rows.new_zeros(group_count, rows.shape[1])
    return sums.index_add(0, index, rows) if rows.is_cpu else sums.index_put((index,), rows, accumulate=True)


def accumulate_gaps(gaps: Tensor) -> Tensor:
    """The cumulative sum in float64. On CUDA, only the scan along one axis of a matrix is deterministic."""
    return gaps.double().cumsum(0) if gaps.is_cpu else gaps.double().expand(2, -1).cumsum(1)[0]


def compute_offsets(lengths: Tensor) -> Tensor:
    return functional.pad(lengths.cumsum(0), (1, 0))


def find_row_histories(offsets: Tensor, row_count: int) -> Tensor:
    """The index of each row's history."""
    return torch.repeat_interleave(offsets.diff(), output_size=row_count)


def concatenate_ranges(starts: Tensor, lengths: Tensor, total_length: int | None = None) -> Tensor:
    """The integers of every `range(start, start + length)`. With `total_length`, a GPU need not synchronize."""
    output_starts = lengths.cumsum(0) - lengths
    shifts = torch.repeat_interleave(starts - output_starts, lengths, output_size=total_length)
    return shifts + torch.arange(len(shifts), device=starts.device)


def select_state_before(states: Tensor, initial: Tensor, offsets: Tensor, history: Tensor, end: Tensor) -> Tensor:
    """Each `history`'s state just before row `end`: the previous row of `states`, or else its `initial` state."""
    initial = select_rows(initial, history)
    if not len(states):
        return initial
    has_steps = end > offsets[history]
    return torch.where(has_steps[:, None], select_rows(states, (end - 1).clamp(min=0)), initial)


def select_final_state(states: Tensor, initial: Tensor, offsets: Tensor) -> Tensor:
    """Each history's last row of `states`, or its `initial` state if it has no rows."""
    if not len(states):
        return initial
    has_steps = offsets.diff() > 0
    return torch.where(has_steps[:, None], select_rows(states, (offsets[1:] - 1).clamp(min=0)), initial)
