"""Logs that are one table under several keys. The table is opened, and its lookups are joined, only once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tabseq.io.events import Events, OpenedSource, describe_log
from tabseq.io.formats import TableFormat
from tabseq.io.lookups import open_with_lookups
from tabseq.io.paths import is_path


def is_same_source(first: object, second: object) -> bool:
    """Equal paths, the same table object, or `Events` with such sources and equal arguments."""
    if isinstance(first, Events) and isinstance(second, Events):
        return is_same_source(first.source, second.source) and first.to_spec() == second.to_spec()
    if is_path(first) and is_path(second):
        return os.path.normpath(first) == os.path.normpath(second)
    return first is second


def name_sources(logs: Mapping[str, Events]) -> dict[str, str]:
    """For each log, the name of the first one that has its source."""
    return {
        name: next(other for other, other_log in logs.items() if is_same_source(other_log.source, log.source))
        for name, log in logs.items()
    }


def is_same_table(first: Events, second: Events) -> bool:
    """Whether two logs have the same cells once they are opened, whatever their keys."""
    return (
        is_same_source(first.source, second.source)
        and (first.ignore, first.list_time_columns()) == (second.ignore, second.list_time_columns())
        and list(first.lookups) == list(second.lookups)
        and all(map(is_same_source, first.lookups.values(), second.lookups.values()))
    )


@contextmanager
def open_shared_sources(
    logs: Mapping[str, Events], formats: Mapping[str, TableFormat], feature_names: Mapping[str, Sequence[str]]
) -> Iterator[dict[str, Events]]:
    """`logs`, in which each table that several of them read is an `OpenedSource`.

    Args:
        formats: By log, that of the fit. This and `feature_names` are empty during a fit.
    """
    opened_logs = dict(logs)
    with ExitStack() as stack:
        for name, log in logs.items():
            names = [other for other in logs if is_same_table(logs[other], log)]
            if len(names) == 1 or name != names[0]:
                continue
            non_numeric_names = [column for other in names for column in logs[other].list_non_numeric_columns()]
            required_names = [column for other in names for column in logs[other].list_named_columns()]
            required_names += [column for other in names for column in feature_names.get(other, ())]
            merged_log = replace(log, categorical=non_numeric_names)
            table = stack.enter_context(
                open_with_lookups(merged_log, describe_log(name), formats.get(name), required_names)
            )
            source = OpenedSource(table)
            opened_logs |= {other: logs[other].replace_source(source) for other in names}
        yield opened_logs
