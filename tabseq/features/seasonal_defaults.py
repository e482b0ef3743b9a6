"""Chooses the seasonal lag features of a new model."""

from tabseq.features.label_windows import Window
from tabseq.features.lag_spec import ChannelType, LagFeature, Season
from tabseq.features.seasonal_kernels import SEASONAL_STATISTICS
from tabseq.features.seasonal_lags import is_total_channel
from tabseq.features.seasonality import Seasonality
from tabseq.features.time_grid import MONTH, TimeGrid
from tabseq.io.types import DAY, HOUR, MINUTE, SECOND, TimeType
from tabseq.preprocess.schema import Schema

MAX_DEFAULT_CHANNELS = 4
MAX_CYCLE_COUNT = 16
MAX_RING_CYCLES = 8  # how many of its longest cycles a channel's state holds

_EXACT_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND}
_DIFFERENCES = frozenset({"change", "mean_change", "excess"})


def list_default_windows(seasonality: Seasonality) -> list[Window]:
    """The target bin of the channels with the strongest cycles."""
    return [Window(channel) for channel in list(seasonality.cycles)[:MAX_DEFAULT_CHANNELS]]


def list_seasonal_features(seasonality: Seasonality, schema: Schema, window: Window) -> list[LagFeature]:
    channel = window.channel
    periods = [cycle.period for cycle in seasonality.cycles[channel]]
    is_total = is_total_channel(channel)
    typical_value = 0.0 if is_total else float(schema.scaler.center[schema.number_names.index(str(channel.column))])
    features = []
    for period in periods:
        cycle_count = min(MAX_RING_CYCLES * periods[-1] // period, MAX_CYCLE_COUNT)
        season = Season(period, cycle_count, window.lead, window.length)
        prefix = _format_prefix(window, period, seasonality.grid, schema.time_type)
        for statistic in SEASONAL_STATISTICS:
            # `latest` is the same for all periods, and a mean's is already among the other lag features.
            if statistic != "latest" or (is_total and period == periods[0]):
                fill_value = 0.0 if statistic in _DIFFERENCES else typical_value
                features.append(
                    LagFeature(f"{prefix}_{statistic}", channel, statistic, None, fill_value, season=season)
                )
    return features


def _format_prefix(window: Window, period: int, grid: TimeGrid, time_type: TimeType) -> str:
    """Such as `sales_cycle_7d`, `events_cycle_1d_lead_5h` or `amount_total_cycle_7d_next_3d`."""
    channel = window.channel
    parts = [channel.column or "events"]
    if channel.type == ChannelType.SUM:
        parts.append("total")
    parts += ["cycle", _format_duration(period, grid, time_type)]
    if window.lead:
        parts += ["lead", _format_duration(window.lead, grid, time_type)]
    if window.length > 1:
        parts += ["next", _format_duration(window.length, grid, time_type)]
    return "_".join(parts)


def _format_duration(bin_count: int, grid: TimeGrid, time_type: TimeType) -> str:
    duration = bin_count * grid.bin_duration
    if time_type == TimeType.NUMBER:
        return f"{duration:g}"
    if grid.uses_months:
        return f"{duration / MONTH:g}mo"
    unit_name = next((name for name, unit in _EXACT_UNITS.items() if duration % unit == 0), "s")
    return f"{duration / _EXACT_UNITS[unit_name]:g}{unit_name}"
