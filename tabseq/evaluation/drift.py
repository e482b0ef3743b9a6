"""Tests whether a log's distribution differs from that of a model's training log."""

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.estimators.base import Estimator, LogsOrSources
from tabseq.evaluation.drift_alarms import DriftTest, mark_comparable_conditions
from tabseq.evaluation.drift_plan import select_measurements
from tabseq.forking import make_fork_safe
from tabseq.io.events import Logs, describe_log, get_named_logs
from tabseq.sequences.measurements import GAPS, MISSING, OUT_OF_RANGE, UNSEEN, VALUES
from tabseq.sequences.preprocessor import Preprocessor, check_log_names

FALSE_ALARM_RATE = 0.01  # of all tests together
ASPECT_NAMES = {
    VALUES: "values",
    OUT_OF_RANGE: "values",
    MISSING: "missing rate",
    UNSEEN: "unseen levels",
    GAPS: "gaps",
}


@make_fork_safe
def drift(model: Estimator, events: LogsOrSources) -> pl.DataFrame:
    """Compare a log, or a dict of logs, with a fitted model's training logs.

    Returns a row for each `column` and `aspect` (values, missing rate, unseen levels, gaps). It holds the fraction of
    steps that changed most, `before` and `after`, and whether the change raises an `alarm`. With several histories,
    the first column names the `history` in which the row was measured.
    """
    resolved_events = model.resolve_events(events)
    reader = model.create_reader()
    preprocessors = reader.preprocessors
    check_log_names(reader.log_names, list(get_named_logs(resolved_events)), require_all_logs=True)
    selections = select_measurements(preprocessors, get_named_logs(resolved_events))
    condition_count = sum(
        len(preprocessor.profile.measurements[index].fractions)
        for preprocessor, indices in zip(preprocessors, selections, strict=True)
        for index in indices
    )
    significance_level = FALSE_ALARM_RATE / condition_count  # Bonferroni

    rows = []
    with reader.open_histories(resolved_events) as parts:
        for preprocessor, logs, indices in zip(preprocessors, parts, selections, strict=True):
            history = {"history": preprocessor.history_name} if len(preprocessors) > 1 else {}
            if indices:
                rows += [history | row for row in _test_history(preprocessor, logs, indices, significance_level)]
    return pl.DataFrame(rows)


def _test_history(
    preprocessor: Preprocessor, events: Logs, indices: list[int], significance_level: float
) -> list[dict]:
    """The table's rows for the profile's measurements at `indices`."""
    logs = get_named_logs(events)
    steps = preprocessor.read_dataset(events).steps
    if not len(steps):
        raise InputError(f"events= has 0 usable events in {' and '.join(map(describe_log, logs))}. Check its source.")
    profile = preprocessor.profile
    measurements = profile.measure_steps(preprocessor.schema, steps)
    constant_changes = profile.measure_constant_changes(preprocessor.schema, steps)
    test = DriftTest(profile, float(np.ptp(steps.time)), len(np.unique(steps.entity)), significance_level)
    time_column = next(iter(logs.values())).time

    rows: dict[tuple, dict] = {}
    for index in indices:
        reference = profile.measurements[index]
        current = measurements[index]
        changes = np.abs(current.fractions - reference.fractions) * mark_comparable_conditions(reference, current)
        alarms = test.find_alarms(reference, current)
        reported = np.argmax(changes + alarms)  # changes are at most 1, so any alarm comes first
        row = {
            "column": reference.column or time_column,
            "aspect": ASPECT_NAMES[reference.aspect],
            "before": float(reference.fractions[reported]),
            "after": float(current.fractions[reported]),
            "alarm": bool(alarms.any()),
        }
        # The model has learned nothing about a constant column, so any other value is drift.
        if reference.aspect == VALUES and constant_changes.get(str(reference.column)):
            row |= {"before": 0.0, "after": constant_changes[str(reference.column)], "alarm": True}
        key = (reference.column, row["aspect"])
        if key not in rows or (row["alarm"] and not rows[key]["alarm"]):  # two measurements share the row of values
            rows[key] = row
    return list(rows.values())
