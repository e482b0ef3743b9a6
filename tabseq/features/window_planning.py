"""Turns `windows=` and `features=` into features, and into the columns that each history has to read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tabseq.features.naming import sanitize_name, sanitize_names
from tabseq.features.window_kernels import MOMENT_STATISTICS
from tabseq.features.window_requests import WindowRequest
from tabseq.features.window_spec import COUNT, COUNTING_STATISTICS, DISTINCT, EVENT_TIME_COLUMN, WindowFeature
from tabseq.io.columns import LOG_NAME_COLUMN, Column
from tabseq.io.durations import Duration, name_durations
from tabseq.io.log_columns import DELAY_COLUMN, infer_log_columns
from tabseq.io.log_scanner import LogScanner
from tabseq.io.log_view import LogView
from tabseq.io.names import MAX_LISTED_NAMES, match_name
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.numbers import parse_numbers

_LOG_NAME_COLUMN = Column("", LOG_NAME_COLUMN, Role.CATEGORY)


@dataclass(frozen=True)
class _Aggregate:
    """A feature without its window."""

    log: str
    statistic: str
    column: Column | None
    filter_column: Column | None = None
    filter_value: str | float | None = None
    filter_text: str = ""  # `filter_value` as it is in the name

    def create_feature(self, window_name: str, window: float) -> WindowFeature:
        filter_parts = [self.filter_column.field, self.filter_text] if self.filter_column and self.filter_text else []
        parts = [self.log, *filter_parts, self.column and self.column.field, self.statistic, window_name]
        return WindowFeature(
            name="_".join(part for part in parts if part),
            log=self.log,
            statistic=self.statistic,
            column=self.column.name if self.column else None,
            window=window,
            filter_column=self.filter_column.name if self.filter_column else None,
            filter_value=self.filter_value,
        )


def _list_spellings(log: str, field: str) -> list[str]:
    """The ways in which a request can name a column."""
    names = [field, f"{log}.{field}"] if log else [field]
    return [*names, *map(sanitize_name, names)]


def _find_column(name: str, columns: list[Column]) -> Column | None:
    by_spelling = {spelling: column for column in columns for spelling in _list_spellings(column.log, column.field)}
    by_spelling |= {column.field: column for column in columns}  # an exact name takes precedence
    return by_spelling.get(match_name(name, by_spelling) or "")


def _parse_filter_value(request: WindowRequest, column: Column) -> str | float:
    if column.role == Role.CATEGORY:
        return request.filter_value
    number = parse_numbers(pl.Series([request.filter_value]), ".").item()
    if number is None:
        raise request.make_error(
            f"column {column.name!r} is read as numbers, and {request.filter_value!r} is not one. If the column holds "
            "categories, list it in categorical=."
        )
    return float(number)


def _resolve_request(request: WindowRequest, log: str, columns: list[Column]) -> _Aggregate | None:
    """None if the request doesn't apply to this log."""
    column = _find_column(request.column, columns) if request.column else None
    counts_log = request.statistic == COUNT and match_name(request.column or log, [log, f"{log}.*"]) is not None
    if column is None and not counts_log:
        return None
    if column and column.role != Role.NUMBER and request.statistic not in COUNTING_STATISTICS:
        raise request.make_error(f"column {column.name!r} holds categories, which have only count and distinct.")
    aggregate = _Aggregate(log, request.statistic, column)
    if request.filter_column is None:
        return aggregate
    filter_column = _find_column(request.filter_column, columns)
    if filter_column is None:
        return None
    value = _parse_filter_value(request, filter_column)
    filter_text = request.filter_value.replace("-", "minus_", 1) if isinstance(value, float) else request.filter_value
    return replace(aggregate, filter_column=filter_column, filter_value=value, filter_text=filter_text or "empty")


def _list_default_aggregates(log: str, columns: list[Column]) -> Iterator[_Aggregate]:
    """They depend on no value, so a refit has the same ones."""
    yield _Aggregate(log, COUNT, None)
    for column in columns:
        if column.field != DELAY_COLUMN:
            statistics = MOMENT_STATISTICS if column.role == Role.NUMBER else (DISTINCT,)
            yield from (_Aggregate(log, statistic, column) for statistic in statistics)


class WindowPlanner:
    """Pass `choose_columns` to the fit's reader, which calls it for each history. Then call `list_features`."""

    def __init__(self, windows: Sequence[Duration] | Duration, requests: list[WindowRequest] | None) -> None:
        self._windows = windows
        self._requests = requests
        self._aggregates: dict[WindowRequest | None, list[_Aggregate]] = {}  # None for the defaults
        self._column_names: dict[str, list[str]] = {}  # by log, for error messages

    def choose_columns(self, scanner: LogScanner) -> list[Column]:
        columns: list[Column | None] = [EVENT_TIME_COLUMN]
        for view in scanner.views:
            for request, aggregate in self._plan_log(view, scanner):
                if len(scanner.views) > 1 and not aggregate.column and not aggregate.filter_column:
                    aggregate = replace(aggregate, filter_column=_LOG_NAME_COLUMN, filter_value=view.name)
                self._aggregates.setdefault(request, []).append(aggregate)
                columns += [aggregate.column, aggregate.filter_column]
        return [replace(column, is_text=False, is_raw=True) for column in dict.fromkeys(columns) if column]

    def _plan_log(self, view: LogView, scanner: LogScanner) -> Iterator[tuple[WindowRequest | None, _Aggregate]]:
        if self._requests is None:
            columns = infer_log_columns(view, scanner.cutoffs)
            yield from ((None, aggregate) for aggregate in _list_default_aggregates(view.name, columns))
            return
        names = {name for request in self._requests for name in (request.column, request.filter_column) if name}
        unused_fields = []

        def is_requested(field: str) -> bool:
            has_request = any(match_name(spelling, names) for spelling in _list_spellings(view.name, field))
            unused_fields.extend([] if has_request else [field])
            return has_request

        columns = infer_log_columns(view, scanner.cutoffs, is_requested)
        self._column_names[view.name] = [*(column.field for column in columns), *unused_fields]
        for request in self._requests:
            if aggregate := _resolve_request(request, view.name, columns):
                yield request, aggregate

    def list_features(self, time_type: TimeType) -> list[WindowFeature]:
        """In the order of the requests, and then of the logs and the windows."""
        features: dict[WindowFeature, str] = {}  # a feature that is requested twice has its first name
        requests: Sequence[WindowRequest | None] = self._requests or (None,)
        for request in requests:
            if request and request not in self._aggregates:
                raise request.make_error(self._describe_missing_column(request))
            if request and request.window:
                windows = name_durations([request.window], time_type, f"features={request.text!r}: window")
            else:
                windows = name_durations(self._windows, time_type, "windows")
            for aggregate in self._aggregates[request]:
                for window_name, window in windows.items():
                    feature = aggregate.create_feature(window_name, window)
                    features.setdefault(replace(feature, name=""), feature.name)
        names = sanitize_names(features.values())
        return [replace(feature, name=name) for feature, name in zip(features, names, strict=True)]

    def _describe_missing_column(self, request: WindowRequest) -> str:
        names = " and ".join(repr(name) for name in (request.column, request.filter_column) if name)
        available_names = [
            repr(f"{log}.{field}" if log else field) for log, fields in self._column_names.items() for field in fields
        ]
        listed_names = ", ".join(available_names[:MAX_LISTED_NAMES] + ["…"] * (len(available_names) > MAX_LISTED_NAMES))
        return (
            f"no log has {names} as a number or a category. Besides keys and times, there is {listed_names or 'none'}. "
            "For one value of a column, write 'count where COLUMN=VALUE'."
        )
