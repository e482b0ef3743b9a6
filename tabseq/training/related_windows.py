"""The steps of a related history that each training row reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabseq.nn.batch import Batch, Cutoffs
from tabseq.nn.models.supervised import SupervisedNet
from tabseq.nn.noise import Noise
from tabseq.sequences.training_data import RelatedData
from tabseq.training.tensors import create_log_batch, to_tensor

# The rows of a batch seldom share a related history, so each needs a window of its own, which must be short.
RELATED_WINDOW_DIVISOR = 32


@dataclass(frozen=True)
class RelatedWindows:
    """Each tensor but `steps` has an item for each row of the first history."""

    steps: Batch  # of the entire history
    step_counts: Tensor  # how many steps the row sees
    ends: Tensor  # one past the last of them; zero if there are none
    idle_times: Tensor  # in typical gaps

    @classmethod
    def from_data(cls, data: RelatedData, device: torch.device) -> Self:
        schema = data.preprocessor.schema
        dataset = data.dataset
        step_counts = dataset.ends - dataset.starts
        arrays = (step_counts, np.where(step_counts, dataset.ends, 0), schema.normalize_gaps(dataset.idle_times))
        tensors = [to_tensor(dataset.rows.restore_order(array), device) for array in arrays]
        return cls(create_log_batch(schema, dataset.steps, device), *tensors)

    def build_batch(self, rows: Tensor, max_length: int) -> tuple[Batch, Cutoffs]:
        """Rows that see the same steps share a window."""
        ends, row_history = self.ends[rows].unique(return_inverse=True)
        lengths = torch.zeros_like(ends).index_put((row_history,), self.step_counts[rows].clamp(max=max_length))
        batch = self.steps.select_windows(ends - lengths, lengths, int(lengths.sum()))
        return batch, Cutoffs(row_history, batch.offsets[1:][row_history], self.idle_times[rows])


def compute_related_states(
    network: SupervisedNet, histories: list[RelatedWindows], rows: Tensor, window: int, noise: Noise | None = None
) -> list[Tensor]:
    """For each related history, the `rows`' states. `window` is that of the first history."""
    states = []
    for index, windows in enumerate(histories, 1):
        batch, cutoffs = windows.build_batch(rows, max(window // RELATED_WINDOW_DIVISOR, 1))
        backbone = network.get_backbone(index)
        states.append(backbone.read_recent_state(backbone(batch, noise=noise), cutoffs))
    return states
