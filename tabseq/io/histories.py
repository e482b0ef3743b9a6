"""Groups a dict of logs into histories, by the columns of X that each log's key matches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tabseq.io.events import Events, Logs, align_keys, describe_log, get_named_logs
from tabseq.io.names import make_missing_column_error, match_name
from tabseq.io.shared_sources import is_same_source, is_same_table


@dataclass(frozen=True)
class HistoryLogs:
    row_columns: tuple[str, ...]  # X's own names for the key
    logs: dict[str, Events]  # sorted by name; each key has its columns in the order of `row_columns`

    @property
    def allows_null_key(self) -> bool:
        return any(log.allows_null_key for log in self.logs.values())


def group_histories(events: Logs, row_names: Sequence[str]) -> list[HistoryLogs]:
    """The histories for an X with the columns `row_names`, in the order in which the dict first has each key.

    Logs that match the same columns of X are one history. A log whose key is not in X joins the only history.
    """
    logs = get_named_logs(align_keys(events))
    matches = {name: _match_key(log, row_names) for name, log in logs.items()}
    histories_by_key: dict[tuple[str, ...], HistoryLogs] = {}
    for name in [""] if isinstance(events, Events) else events:
        if matches[name]:
            histories_by_key.setdefault(matches[name], HistoryLogs(matches[name], {}))

    histories = list(histories_by_key.values())
    for name, log in logs.items():
        if matches[name]:
            histories_by_key[matches[name]].logs[name] = log
        elif len(histories) == 1 and _can_join(log, histories[0], row_names):
            histories[0].logs[name] = log
        else:
            missing_name = next(column for column in log.key.row_columns if not match_name(column, row_names))
            remedy = f"X needs the entity column of {describe_log(name)}."
            raise make_missing_column_error(missing_name, "X", row_names, remedy)
    return histories


def declare_keys_categorical(logs: Mapping[str, Events]) -> dict[str, Events]:
    """A column that is a key of one log is an id, and not a number, in the other logs of its source."""

    def declare_keys(log: Events) -> Events:
        same_logs = [other for other in logs.values() if is_same_table(other, log)]
        key_names = [name for other in same_logs for name in other.key.log_columns]
        return replace(log, categorical=list(dict.fromkeys([*log.categorical, *key_names])))

    return {name: declare_keys(log) for name, log in logs.items()}


def match_like_logs(logs: Mapping[str, Events], other_logs: Mapping[str, Events]) -> dict[str, str]:
    """If two histories differ only in the columns of X that they match, the other's name for each of `logs`."""

    def normalize_log(log: Events) -> Events:
        return replace(log, row_entity=(), categorical=sorted(log.categorical))

    other_names = {
        name: other_name
        for name, log in logs.items()
        for other_name, other in other_logs.items()
        if is_same_table(log, other) and is_same_source(normalize_log(log), normalize_log(other))
    }
    return other_names if len(logs) == len(set(other_names.values())) == len(other_logs) else {}


def _match_key(log: Events, row_names: Sequence[str]) -> tuple[str, ...]:
    """X's names for the key's columns; empty unless it has all of them."""
    names = tuple(filter(None, (match_name(name, row_names) for name in log.key.row_columns)))
    return names if len(names) == len(log.key.row_columns) else ()


def _can_join(log: Events, history: HistoryLogs, row_names: Sequence[str]) -> bool:
    """Whether the log's key may be the history's under other names. `key_by` names X's columns, so its key is not."""
    if log.row_entity or len(log.key.row_columns) != len(history.row_columns):
        return False
    pairs = zip(log.key.row_columns, history.row_columns, strict=True)
    return all(match_name(name, row_names) in (None, row_column) for name, row_column in pairs)
