"""Lag features as recurrences: a few numbers for each channel, updated at each step and read at each cutoff.

Moments are kept normalized, as in Welford's method, so that they neither cancel nor underflow over long gaps.
`decay_rates` is ascending in half-life, and ends with zero.
"""

import numpy as np
from numba import njit

from tabseq.features import tie_kernels as ties
from tabseq.jit import compile_kernel
from tabseq.preprocess.pooling import TiedCells

# A channel's accumulator is a header, and then one group of moments for each decay rate.
HAS_VALUE, LAST, SECOND_LAST, THIRD_LAST, FIRST, LAST_TIME, FIRST_TIME, HEADER_SIZE = range(8)
WEIGHT, MEAN, MEAN_AGE, VARIANCE, AGE_VARIANCE, COVARIANCE, MAXIMUM, MINIMUM, SUM, MOMENT_COUNT = range(10)

# What a channel reads from a step that has several events: its one precomputed value; or, of the selected events,
# their number, each one's value, their mean or their sum.
FROM_STEP, FROM_EVENT_COUNT, FROM_EVENT_VALUES, FROM_EVENT_MEAN, FROM_EVENT_SUM = range(5)

# The statistics of a channel, in the kernels' order. The decayed ones repeat for each decay rate.
UNDECAYED_STATISTICS = ("last", "second_last", "third_last", "first", "change", "since", "age")
DECAYED_STATISTICS = ("count", "sum", "mean", "std", "slope", "max", "min", "excess", "drift")
UNDECAYED_CATEGORY_STATISTICS = ("since", "fraction")
DECAYED_CATEGORY_STATISTICS = ("sum",)
_UNDECAYED_COUNT = len(UNDECAYED_STATISTICS)
_DECAYED_COUNT = len(DECAYED_STATISTICS)

type Summary = tuple[float, float, float, float, float, float]  # count, sum, mean, variance, minimum and maximum

kernel = compile_kernel(error_model="numpy", fastmath={"contract"})
inlined = njit(inline="always", error_model="numpy")


@inlined
def _update_decays(decay_rates: np.ndarray, elapsed: float, decays: np.ndarray) -> None:
    """`decays` ends with the elapsed time that it was computed for, which consecutive channels mostly share."""
    if elapsed != decays[-1]:
        decays[-1] = elapsed
        for index in range(len(decay_rates)):
            decays[index] = np.exp(max(-decay_rates[index] * elapsed, -60.0)) if decay_rates[index] else 1.0


@inlined
def _initialize_accumulator(state: np.ndarray, slot: int, value: float, time: float, rate_count: int) -> None:
    state[slot, HAS_VALUE] = 1
    state[slot, LAST] = state[slot, SECOND_LAST] = state[slot, FIRST] = value
    state[slot, LAST_TIME] = state[slot, FIRST_TIME] = time
    for index in range(rate_count):
        start = HEADER_SIZE + index * MOMENT_COUNT
        state[slot, start + MEAN] = state[slot, start + MAXIMUM] = state[slot, start + MINIMUM] = value


@inlined
def _summarize_value(value: float) -> Summary:
    return 0.0 if np.isnan(value) else 1.0, value, value, 0.0, value, value


@inlined
def _summarize_tied_channel(source: int, column: int, event_count: float, summaries: np.ndarray) -> Summary:
    if source == FROM_EVENT_COUNT:
        return _summarize_value(event_count)
    count = summaries[column, ties.TIE_COUNT]
    total = summaries[column, ties.TIE_SUM]
    mean = summaries[column, ties.TIE_MEAN]
    if source != FROM_EVENT_VALUES:
        return _summarize_value(np.nan if not count else total if source == FROM_EVENT_SUM else mean)
    variance = summaries[column, ties.TIE_VARIANCE]
    return count, total, mean, variance, summaries[column, ties.TIE_MINIMUM], summaries[column, ties.TIE_MAXIMUM]


@inlined
def _accumulate_summary(
    state: np.ndarray, slot: int, summary: Summary, time: float, decay_rates: np.ndarray, decays: np.ndarray
) -> None:
    count, total, value, step_variance, minimum, maximum = summary
    if not state[slot, HAS_VALUE]:
        _initialize_accumulator(state, slot, value, time, len(decay_rates))
    elapsed = time - state[slot, LAST_TIME]
    _update_decays(decay_rates, elapsed, decays)
    state[slot, THIRD_LAST] = state[slot, SECOND_LAST]
    state[slot, SECOND_LAST] = state[slot, LAST]
    state[slot, LAST] = value
    state[slot, LAST_TIME] = time
    for index in range(len(decay_rates)):
        start = HEADER_SIZE + index * MOMENT_COUNT
        decay = decays[index]
        old_weight = state[slot, start + WEIGHT] * decay
        inverse_weight = 1 / (old_weight + count)
        new_fraction = count * inverse_weight
        old_fraction = old_weight * inverse_weight
        mean = state[slot, start + MEAN]
        deviation = value - mean
        age = state[slot, start + MEAN_AGE] + elapsed
        variance = state[slot, start + VARIANCE] + new_fraction * deviation * deviation
        age_variance = state[slot, start + AGE_VARIANCE] + new_fraction * age * age
        covariance = state[slot, start + COVARIANCE] + new_fraction * deviation * age
        state[slot, start + WEIGHT] = old_weight + count
        state[slot, start + SUM] = state[slot, start + SUM] * decay + total
        # Both forms are exact for a constant. Starting from the term with more weight avoids cancellation.
        is_old_heavier = old_weight > count
        new_mean = mean + new_fraction * deviation if is_old_heavier else value - old_fraction * deviation
        state[slot, start + MEAN] = new_mean
        state[slot, start + MEAN_AGE] = old_fraction * age
        state[slot, start + VARIANCE] = old_fraction * variance + new_fraction * step_variance
        state[slot, start + AGE_VARIANCE] = old_fraction * age_variance
        state[slot, start + COVARIANCE] = old_fraction * covariance
        # Old extremes decay toward the mean.
        old_maximum = state[slot, start + MAXIMUM]
        old_minimum = state[slot, start + MINIMUM]
        state[slot, start + MAXIMUM] = max(maximum, old_maximum + (1 - decay) * (mean - old_maximum))
        state[slot, start + MINIMUM] = min(minimum, old_minimum + (1 - decay) * (mean - old_minimum))


@inlined
def _read_statistics(
    state: np.ndarray,
    slot: int,
    cutoff: float,
    decay_rates: np.ndarray,
    time_unit: float,
    decays: np.ndarray,
    statistics: np.ndarray,
    offset: int,
) -> None:
    last = state[slot, LAST]
    overall_mean = state[slot, HEADER_SIZE + (len(decay_rates) - 1) * MOMENT_COUNT + MEAN]
    statistics[offset] = last
    statistics[offset + 1] = state[slot, SECOND_LAST]
    statistics[offset + 2] = state[slot, THIRD_LAST]
    statistics[offset + 3] = state[slot, FIRST]
    statistics[offset + 4] = last - state[slot, SECOND_LAST]
    statistics[offset + 5] = (cutoff - state[slot, LAST_TIME]) / time_unit
    statistics[offset + 6] = (cutoff - state[slot, FIRST_TIME]) / time_unit
    _update_decays(decay_rates, cutoff - state[slot, LAST_TIME], decays)
    for index in range(len(decay_rates)):
        start = HEADER_SIZE + index * MOMENT_COUNT
        first = offset + _UNDECAYED_COUNT + index * _DECAYED_COUNT
        count = state[slot, start + WEIGHT] * decays[index]
        mean = state[slot, start + MEAN]
        age_variance = state[slot, start + AGE_VARIANCE] + 1e-6 * time_unit * time_unit
        statistics[first] = count
        statistics[first + 1] = state[slot, start + SUM] * decays[index]
        statistics[first + 2] = mean
        statistics[first + 3] = np.sqrt(state[slot, start + VARIANCE])
        statistics[first + 4] = time_unit * state[slot, start + COVARIANCE] / age_variance
        statistics[first + 5] = state[slot, start + MAXIMUM]
        statistics[first + 6] = state[slot, start + MINIMUM]
        statistics[first + 7] = last - mean
        statistics[first + 8] = mean - overall_mean


@inlined
def _write_features(
    statistics: np.ndarray, statistic_indices: np.ndarray, output_columns: np.ndarray, output: np.ndarray, row: int
) -> None:
    for index in range(len(statistic_indices)):
        output[row, output_columns[index]] = min(max(statistics[statistic_indices[index]], -1e35), 1e35)


@kernel
def summarize_channels(
    step_times: np.ndarray,
    channels: np.ndarray,
    channel_indices: np.ndarray,
    step_event_counts: np.ndarray,
    tie_sources: np.ndarray,
    tie_columns: np.ndarray,
    number_count: int,
    update_steps: np.ndarray,
    update_groups: np.ndarray,
    update_event_counts: np.ndarray,
    update_cells: TiedCells,
    row_ends: np.ndarray,
    row_groups: np.ndarray,
    cutoffs: np.ndarray,
    decay_rates: np.ndarray,
    time_unit: float,
    fill_values: np.ndarray,
    statistic_indices: np.ndarray,
    output_columns: np.ndarray,
    state: np.ndarray,
    output: np.ndarray,
) -> None:
    """Advance `state`, which has one accumulator in each row, and write each row's features to `output`.

    A group is consecutive accumulators, one for each channel. An update adds some or all of one step's events to one
    group. A row reads its group, if that is not negative, after the updates before its end.

    A step with one event has its values in `channels`, at `channel_indices`. Of a step with several, each channel reads
    its `tie_sources` of its `tie_columns`, in the update's range of `update_cells`.
    """
    channel_count = len(channel_indices)
    statistic_count = _UNDECAYED_COUNT + _DECAYED_COUNT * len(decay_rates)
    decays = np.full(len(decay_rates) + 1, -1.0)
    statistics = fill_values.copy()
    summaries = np.zeros((number_count, ties.TIE_FIELD_COUNT))
    update = 0
    for row in range(len(row_ends) + 1):
        end = row_ends[row] if row < len(row_ends) else len(update_steps)
        while update < end:
            step = update_steps[update]
            is_tied = step_event_counts[step] > 1
            if is_tied:
                ties.summarize_tied_events(update_cells, update, summaries)
            event_count = update_event_counts[update]
            first_slot = update_groups[update] * channel_count
            for channel in range(channel_count):
                value = np.float64(channels[step, channel_indices[channel]])
                if np.isnan(value):  # none of the step's events has a value
                    continue
                source = tie_sources[channel]
                if is_tied and source != FROM_STEP:
                    summary = _summarize_tied_channel(source, tie_columns[channel], event_count, summaries)
                else:
                    summary = _summarize_value(value)
                if summary[0]:
                    _accumulate_summary(state, first_slot + channel, summary, step_times[step], decay_rates, decays)
            update += 1
        if row == len(row_ends):
            break
        for channel in range(channel_count):
            slot = row_groups[row] * channel_count + channel
            offset = channel * statistic_count
            if row_groups[row] >= 0 and state[slot, HAS_VALUE]:
                _read_statistics(state, slot, cutoffs[row], decay_rates, time_unit, decays, statistics, offset)
            else:
                for index in range(offset, offset + statistic_count):
                    statistics[index] = fill_values[index]
        _write_features(statistics, statistic_indices, output_columns, output, row)


@kernel
def count_categories(
    step_times: np.ndarray,
    event_counts: np.ndarray,
    step_slots: np.ndarray,
    first_events: np.ndarray,
    event_codes: np.ndarray,
    channel_by_code: np.ndarray,
    row_ends: np.ndarray,
    row_slots: np.ndarray,
    cutoffs: np.ndarray,
    decay_rates: np.ndarray,
    time_unit: float,
    fill_values: np.ndarray,
    statistic_indices: np.ndarray,
    output_columns: np.ndarray,
    state: np.ndarray,
    output: np.ndarray,
) -> None:
    """Advance `state`, of shape (slot, category, 1 + rate), and write each row's features to `output`.

    A category's accumulator holds its latest time, and then its count at each rate. An extra last one counts events.
    """
    statistic_count = 2 + len(decay_rates)
    decays = np.full(len(decay_rates) + 1, -1.0)
    statistics = fill_values.copy()
    step = 0
    for row in range(len(row_ends) + 1):
        end = row_ends[row] if row < len(row_ends) else len(step_times)
        while step < end:
            slot = step_slots[step]
            state[slot, -1, -1] += event_counts[step]
            for event in range(first_events[step], first_events[step] + int(event_counts[step])):
                for column in range(event_codes.shape[1]):
                    code = event_codes[event, column]
                    if code < 0 or channel_by_code[code] < 0:
                        continue
                    channel = channel_by_code[code]
                    elapsed = step_times[step] - state[slot, channel, 0] if state[slot, channel, -1] else 0.0
                    if elapsed:
                        _update_decays(decay_rates, elapsed, decays)
                    state[slot, channel, 0] = step_times[step]
                    for index in range(len(decay_rates)):
                        decay = decays[index] if elapsed else 1.0
                        state[slot, channel, 1 + index] = state[slot, channel, 1 + index] * decay + 1
            step += 1
        if row == len(row_ends):
            break
        slot = row_slots[row]
        for channel in range(state.shape[1] - 1):
            offset = channel * statistic_count
            total = state[slot, channel, -1]
            if not total:
                for index in range(offset, offset + statistic_count):
                    statistics[index] = fill_values[index]
                continue
            elapsed = cutoffs[row] - state[slot, channel, 0]
            _update_decays(decay_rates, elapsed, decays)
            statistics[offset] = elapsed / time_unit
            statistics[offset + 1] = total / state[slot, -1, -1]
            for index in range(len(decay_rates)):
                statistics[offset + 2 + index] = state[slot, channel, 1 + index] * decays[index]
        _write_features(statistics, statistic_indices, output_columns, output, row)
