"""The forecaster's loss: the absolute error of forecasts from random origins, at random lead times."""

import torch
from torch import Tensor

from tabseq.nn.batch import Batch
from tabseq.nn.constants import select_columns
from tabseq.nn.models.forecast import ForecastNet, ForecastQueries
from tabseq.nn.noise import Noise
from tabseq.nn.ragged import accumulate_gaps
from tabseq.preprocess.scaling import DEFAULT_LIMIT
from tabseq.training.windows import Sample

LEAD_EXPONENT = 1.5  # of a uniform number; above 1, short leads are drawn more often
MAX_SCALING_WEIGHT = 8


def select_steps(batch: Batch, index: Tensor) -> Batch:
    """The steps at `index`, each as a history of its own."""
    return batch.select_windows(index, torch.ones_like(index), len(index))


def _rescale_values(scaled: Tensor, baselines: Tensor, new_baselines: Tensor) -> Tensor:
    """Values that were scaled against `baselines`, as if against `new_baselines`."""
    levels, scales = baselines.unbind(1)
    new_levels, new_scales = new_baselines.unbind(1)
    deviations = levels - new_levels + 2 * scales * (scaled / 2).sinh()
    rescaled = 2 * (deviations / (2 * new_scales)).asinh().float().clamp(-DEFAULT_LIMIT / 2, DEFAULT_LIMIT / 2)
    return torch.where(new_scales > 0, rescaled, torch.nan)  # a forecast from a constant baseline is that constant


def compute_forecast_loss(
    network: ForecastNet, sample: Sample, noise: Noise, is_training: bool, *, max_steps_ahead: int
) -> tuple[Tensor, Tensor]:
    batch = sample.batch
    history_starts, history_ends = batch.find_history_bounds()
    # Origins are skewed toward a window's end, where earlier seasons are visible, as they will be in use.
    origins = history_starts + (noise.draw_uniform(len(batch)).sqrt() * (history_ends - history_starts - 1)).long()
    steps_ahead = 1 + (noise.draw_uniform(len(batch)) ** LEAD_EXPONENT * max_steps_ahead).long()
    target_steps = origins + steps_ahead
    is_in_window = target_steps < history_ends
    target_steps = target_steps.minimum(history_ends - 1)

    times = accumulate_gaps(batch.gap)
    lead_times = (times[target_steps] - times[origins]).float()
    future = select_steps(batch, target_steps)
    predictions = network(batch, ForecastQueries(origins, lead_times, future))

    y_true = select_columns(future.values, network.forecast_spec.target_columns)
    if batch.baselines is not None:  # a forecast is relative to the baseline at its origin
        y_true = _rescale_values(y_true, batch.baselines[target_steps], batch.baselines[origins])
    # The errors of short leads are small, and those of long leads would dominate them without a weight.
    weights = (y_true.isfinite() & is_in_window[:, None]) * steps_ahead[:, None].float().rsqrt()
    # Scaling compresses large values. Its inverse's derivative restores the weight of their errors in real units.
    weights = weights * (predictions.detach() / 2).cosh().clamp(max=MAX_SCALING_WEIGHT)
    return ((predictions - y_true.nan_to_num()).abs() * weights).sum(), is_in_window.sum().float()
