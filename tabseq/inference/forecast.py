"""Runs a fitted forecast network on the window of steps before each cutoff."""

from functools import partial

import numpy as np
import torch

from tabseq.nn.batch import Batch
from tabseq.nn.models.forecast import ForecastNet, ForecastQueries
from tabseq.training.objectives.forecast import select_steps
from tabseq.training.runner import create_task_runner
from tabseq.training.tensors import select_windows, to_tensor

BATCH_SIZE = 1 << 15  # steps


def compute_forecasts(
    network: ForecastNet,
    steps: Batch,
    window_starts: np.ndarray,
    window_ends: np.ndarray,
    query_windows: np.ndarray,
    lead_times: np.ndarray,
    future_steps: Batch,
) -> np.ndarray:
    """Scaled forecasts, of shape (query, target). The batches are on the network's device.

    Args:
        window_starts: Per window, the first of `steps` that it holds.
        window_ends: Per window, one past the last.
        query_windows: Per query, the index of the window that it is forecast from. They are sorted.
        lead_times: Per query, the time since its window's last step, in typical gaps.
        future_steps: Per query, a step with the calendar and the columns that are known in advance.
    """
    device = steps.gap.device
    window_lengths = window_ends - window_starts

    @torch.no_grad()
    def forecast_windows(selected: np.ndarray) -> np.ndarray:
        batch = select_windows(steps, window_starts[selected], window_lengths[selected])
        first_query, end_query = np.searchsorted(query_windows, [selected[0], selected[-1] + 1])
        queries = np.arange(first_query, end_query)
        query_history = to_tensor(query_windows[queries] - selected[0], device)
        origins = batch.offsets[query_history + 1] - 1
        future = select_steps(future_steps, to_tensor(queries, device))
        return network(batch, ForecastQueries(origins, to_tensor(lead_times[queries], device), future)).cpu().numpy()

    batch_boundaries = np.flatnonzero(np.diff(window_lengths.cumsum() // BATCH_SIZE)) + 1
    batches = np.split(np.arange(len(window_lengths)), batch_boundaries)
    tasks = [partial(forecast_windows, selected) for selected in batches]
    return np.vstack(create_task_runner(device).run_tasks(tasks))
