"""Chooses which measurements `drift` tests in each history, so that a table with several keys is tested once."""

from collections.abc import Hashable, Mapping

from tabseq.io.events import Events
from tabseq.io.shared_sources import is_same_table
from tabseq.sequences.measurements import GAPS, Measurement
from tabseq.sequences.preprocessor import Preprocessor


def select_measurements(preprocessors: list[Preprocessor], logs: Mapping[str, Events]) -> list[list[int]]:
    """For each history, indices into its profile's measurements. `logs` are the tested ones."""
    table_names = _name_tables(preprocessors, logs)
    selections: list[list[int]] = [[] for _ in preprocessors]
    tested_subjects = set()
    # A profile describes only the keys that X had, so one of fewer columns covers more of its table.
    for history_index, preprocessor in sorted(enumerate(preprocessors), key=lambda item: len(item[1].key.log_columns)):
        # The pairs in X tend to be the frequent ones, whose gaps are shorter than those of the log's other pairs.
        skips_gaps = all(_has_parent_key(name, logs, table_names) for name in preprocessor.logs)
        for index, measurement in enumerate(preprocessor.profile.measurements):
            subject = (_identify_column(measurement, preprocessor, table_names), measurement.aspect)
            if subject not in tested_subjects and not (skips_gaps and measurement.aspect == GAPS):
                tested_subjects.add(subject)
                selections[history_index].append(index)
    return selections


def _name_tables(preprocessors: list[Preprocessor], logs: Mapping[str, Events]) -> dict[str, str]:
    """For each log, the name of the first one that has its table now, and had its source in the fit."""
    sources = {name: item.source_names.get(name, name) for item in preprocessors for name in item.logs}
    return {
        name: next(other for other in sources if sources[other] == source and is_same_table(logs[other], logs[name]))
        for name, source in sources.items()
    }


def _has_parent_key(name: str, logs: Mapping[str, Events], table_names: Mapping[str, str]) -> bool:
    """Whether the table of the log `name` is also read under a part of its composite key."""
    keys = [set(log.key.log_columns) for other, log in logs.items() if table_names[other] == table_names[name]]
    return any(key < set(logs[name].key.log_columns) for key in keys)


def _identify_column(measurement: Measurement, preprocessor: Preprocessor, table_names: Mapping[str, str]) -> Hashable:
    """A value that is equal in two histories if they measure the same thing."""
    column = next((column for column in preprocessor.schema.columns if column.name == measurement.column), None)
    if column is not None and column.log in table_names:
        return table_names[column.log], column.field, column.role
    # The gaps, and the column of log names, belong to all of a history's logs under its key.
    keyed_tables = frozenset((table_names[name], log.key.log_columns) for name, log in preprocessor.logs.items())
    return keyed_tables, measurement.column
