"""Encodes text byte by byte, so that similar strings get similar vectors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabseq.nn.batch import Batch
from tabseq.nn.cells import GRU
from tabseq.nn.config import Config
from tabseq.nn.initialization import draw_normal
from tabseq.nn.layers import Linear
from tabseq.nn.ragged import compute_offsets, concatenate_ranges, find_row_histories, select_rows, sum_rows

_BYTE_VALUE_COUNT = 256
_INITIAL_BIAS_FACTOR = 0.4  # shortens the cell's initial time constants, since words are short
_STRINGS_PER_BATCH = 4096


@dataclass(frozen=True)
class CharEncoderConfig(Config):
    embedding_width: int = 16  # of a byte
    units: int = 32


class CharEncoder(nn.Module):
    def __init__(self, output_width: int, config: CharEncoderConfig) -> None:
        super().__init__()
        self.embeddings = draw_normal(_BYTE_VALUE_COUNT, config.embedding_width, scale=1)
        self.cell = GRU(config.embedding_width, config.units)
        self.cell.bias.data.mul_(_INITIAL_BIAS_FACTOR)
        self.output_layer = Linear(2 * config.units, output_width)

    def encode_strings(self, strings: Tensor) -> Tensor:
        """A vector for each row of zero-padded bytes, from the mean and maximum of its states; zeros if it is empty."""
        is_text = strings > 0
        lengths = is_text.sum(1)
        offsets = compute_offsets(lengths)
        embedded = select_rows(self.embeddings, strings[is_text].long())
        zeros = self.embeddings.new_zeros(len(strings), self.cell.units)
        states = self.cell(embedded, zeros.new_zeros(len(embedded)), offsets, zeros)
        string_index = find_row_histories(offsets, len(states))
        mean = sum_rows(states, string_index, len(strings)) / lengths.clamp(min=1)[:, None]
        maximum = zeros.scatter_reduce(0, string_index[:, None].expand_as(states), states, "amax", include_self=False)
        return self.output_layer(torch.cat([mean, maximum], 1)).float() * (lengths > 0)[:, None]

    def forward(self, batch: Batch) -> Tensor:
        """The sum of each step's vectors, as (step, text column, output). Each distinct string is encoded once."""
        event_counts = batch.event_counts.long()
        column_count = batch.text_bytes.shape[1]
        events = concatenate_ranges(batch.first_event, event_counts)
        strings, string_index = _find_distinct_strings(batch.text_bytes[events])
        vectors = torch.cat([self.encode_strings(part) for part in strings.split(_STRINGS_PER_BATCH)])

        event_step = torch.repeat_interleave(event_counts)
        bag_index = event_step[:, None] * column_count + torch.arange(column_count, device=event_step.device)
        # Each bag is summed in its strings' sorted order, so the order of tied events can't affect the rounding.
        string_count = max(len(strings), 1)
        keys = (bag_index.flatten() * string_count + string_index).sort().values
        sums = sum_rows(select_rows(vectors, keys % string_count), keys // string_count, len(batch) * column_count)
        return sums.view(len(batch), column_count, vectors.shape[1])


def _find_distinct_strings(text_bytes: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted distinct strings along the last axis, and the index among them of each of the original ones."""
    byte_count = text_bytes.shape[-1]
    strings = text_bytes.cpu().numpy().reshape(-1, byte_count).view(f"S{byte_count}")
    distinct_strings, inverse = np.unique(strings, return_inverse=True)
    distinct_bytes = torch.from_numpy(distinct_strings.view(np.uint8).reshape(-1, byte_count))
    return distinct_bytes.to(text_bytes.device), torch.from_numpy(inverse.ravel()).to(text_bytes.device)
