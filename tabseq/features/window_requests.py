"""Parses the items of `features=`, such as `sum(amount) where kind=refund over 30d`, or `amount_sum_30d`."""

import re
from dataclasses import dataclass

from tabseq.errors import InputError
from tabseq.features.window_spec import COUNT, DISTINCT, STATISTICS

SYNTAX_HINT = (
    "Write STATISTIC(COLUMN), optionally followed by 'where COLUMN=VALUE' and 'over WINDOW', such as 'count' or "
    "'sum(amount) where kind=refund over 30d'."
)

_SQL_ALIASES = {"avg": "mean", "stddev": "std"}
_QUOTED = r"'.*?'|\".*?\""
_EXPRESSION = re.compile(
    r"(?P<statistic>\w+)\s*(?:\(\s*(?P<distinct>distinct\s+)?(?P<column>.*?)\s*\))?"
    rf"(?:\s+where\s+(?P<filter_column>{_QUOTED}|[^<>!=]+?)\s*==?\s*(?P<filter_value>{_QUOTED}|[^<>='\"\s][^<>=]*?))?"
    r"(?:\s+over\s+(?P<window>[-\d.].*))?",
    re.IGNORECASE,
)
_FEATURE_LIST = re.compile(r"\w+(\([^()]*\))?\s*,")
_NAME = re.compile(rf"(?:(?P<column>\w+)_)?(?P<statistic>{'|'.join(STATISTICS)})(?:_(?P<window>\d\w*))?")


@dataclass(frozen=True)
class WindowRequest:
    text: str  # as the user wrote it
    statistic: str
    column: str | None  # None for all events
    window: str | None = None  # None for each of `windows`
    filter_column: str | None = None
    filter_value: str = ""

    def make_error(self, cause: str) -> InputError:
        return InputError(f"features= has {self.text!r}, but {cause}")


def parse_request(text: object, prefix: str) -> WindowRequest:
    """`text` is an expression, or the name of an output column, with or without `prefix`."""
    if not isinstance(text, str):
        raise InputError(f"features= has {text!r}, a {type(text).__name__}, but takes text. {SYNTAX_HINT}")
    request = _parse_name(text, prefix) or _parse_expression(text)
    if request.statistic not in STATISTICS:
        raise request.make_error(
            f"there is no statistic {request.statistic!r}. Use {', '.join(STATISTICS)}. {SYNTAX_HINT}"
        )
    if request.column is None and request.statistic != COUNT:
        raise request.make_error(f"{request.statistic} needs a column, as in '{request.statistic}(amount)'.")
    return request


def _parse_name(text: str, prefix: str) -> WindowRequest | None:
    match = _NAME.fullmatch(text.strip().removeprefix(prefix))
    if match is None:
        return None
    window = match["window"] and match["window"].replace("_", ".")  # a name has 0_5 for 0.5
    return WindowRequest(text, match["statistic"], match["column"], window)


def _parse_expression(text: str) -> WindowRequest:
    match = _EXPRESSION.fullmatch(text.strip())
    statistic = match["statistic"].lower() if match else ""
    if _FEATURE_LIST.match(text):
        raise InputError(f"features= has {text!r}, which is several features. Pass a list, or repeat the option.")
    if match is None or (match["distinct"] and statistic != COUNT):
        raise InputError(f"features= has {text!r}, which is not a feature. {SYNTAX_HINT}")
    return WindowRequest(
        text=text,
        statistic=DISTINCT if match["distinct"] else _SQL_ALIASES.get(statistic, statistic),
        column=None if match["column"] in (None, "", "*") else _remove_quotes(match["column"]),
        window=match["window"],
        filter_column=match["filter_column"] and _remove_quotes(match["filter_column"]),
        filter_value=_remove_quotes(match["filter_value"] or ""),
    )


def _remove_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
