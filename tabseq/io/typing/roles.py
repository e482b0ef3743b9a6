"""Infers whether a column is a number, a category or no feature, by the same rules for every source."""

import polars as pl

from tabseq.errors import emit_warning
from tabseq.io.types import Role
from tabseq.io.typing.compact_dates import are_compact_dates
from tabseq.io.typing.numbers import convert_numbers
from tabseq.io.typing.text import drop_missing_text, is_text_dtype
from tabseq.io.typing.time_layouts import find_timestamp_layout
from tabseq.io.typing.time_text import DayOrder, compute_days, group_by_layout

SAMPLE_SIZE = 20_000  # values from which a column's format and role are inferred

_DATE_SAMPLE_SIZE = 200  # distinct values; each may have a layout of its own
_MAX_REMARK_CODE_COUNT = 3  # among measurements, this many distinct codes such as E01 are still remarks
_LEADING_ZERO = r"^0\d+$"
_LONG_INTEGER = r"^-?\d{20,}$"  # too long for the integer columns of other sources
_PHONE_NUMBER = r"^\+[1-9][\d ]{8,}$"
_CODE = r"^[\w./-]*(\d[\w./-]*\pL|\pL[\w./-]*\d)[\w./-]*$"
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d?$"  # 3.9.12 is also a valid date
_QUANTITY = r"^[+-]?\d[\d.,]*\s*(\D{1,8})$"
_CLOCK = r"([01]?\d|2[0-4]):[0-5]\d(:[0-6]\d([.,]\d+)?)?(\s?[AaPp]\.?[Mm]\.?)?(\s?([A-Z]{1,5}|[+-]\d\d(:?\d\d)?))?"
# Times that can't be parsed, but reveal the future all the same.
_INCOMPLETE_TIME = "|".join(
    f"^{pattern}$"
    for pattern in (
        _CLOCK,
        rf"(\pL{{3}} )?(\pL{{3}} +\d\d?|\d\d? \pL{{3}}|\d\d?[-/.]\d\d?\.?) {_CLOCK}",  # no year
        rf"(\pL+,? )?\d\d?\.?[ -](de )?\pL{{3,10}}\.?[ -](de )?(19|20)\d\d(,? {_CLOCK})?",  # another language
        r"(19|20)\d\d-(W[0-5]\d(-\d)?|[01]\d-[0-3]\d[/ T].{1,25})",  # a week, an interval or an unknown suffix
    )
)


def infer_role(sample: pl.Series, decimal_mark: str | None, label: str) -> Role | None:
    """None for a column that can't be a feature: a list, say, or a date, which may leak the future."""
    dtype = sample.dtype
    if is_text_dtype(dtype):
        return _infer_text_role(sample, decimal_mark, label)
    if dtype.is_numeric():
        return None if _are_date_numbers(convert_numbers(sample, None, label).values) else Role.NUMBER
    return Role.NUMBER if isinstance(dtype, pl.Boolean | pl.Duration | pl.Null) else None


def _infer_text_role(sample: pl.Series, decimal_mark: str | None, label: str) -> Role | None:
    text = drop_missing_text(sample).str.strip_chars()
    if len(text) == 0:
        return Role.NUMBER
    numbers, remarks = convert_numbers(text, decimal_mark, label)
    # Distinct values count, because the most frequent one may be a word or a 0 that means "no date".
    excess_number_count = numbers.drop_nulls().n_unique() - remarks.n_unique()
    if excess_number_count >= 0 and _are_date_numbers(numbers):
        return None
    if excess_number_count <= 0 and _holds_times(remarks):
        return None
    if sample.dtype != pl.String:
        return Role.CATEGORY
    if len(remarks) >= len(text) / 2:
        _warn_if_quantities(text, label)
        return Role.CATEGORY
    return Role.CATEGORY if _holds_codes(text, remarks) else Role.NUMBER


def _is_majority(condition: pl.Series) -> bool:
    return condition.sum() > condition.count() / 2


def _are_date_numbers(numbers: pl.Series) -> bool:
    return are_compact_dates(numbers.filter(numbers != 0))  # exports write 0 or 00000000 for "no date"


def _holds_times(text: pl.Series) -> bool:
    """Whether at least half of the distinct values are dates, timestamps or times of day."""
    distinct_text = text.unique(maintain_order=True)
    distinct_text = distinct_text.gather_every(len(distinct_text) // _DATE_SAMPLE_SIZE + 1)
    is_time = distinct_text.str.contains(_INCOMPLETE_TIME).to_numpy().copy()
    for layout, indices, fields in group_by_layout(distinct_text, find_timestamp_layout):
        if layout is None:
            continue
        for day_order in DayOrder:
            _, is_valid = compute_days(layout, fields, day_order)
            is_time[indices] |= is_valid
    is_time &= ~distinct_text.str.contains(_VERSION).to_numpy()
    return bool(is_time.any() and is_time.mean() >= 0.5)


def _holds_codes(text: pl.Series, remarks: pl.Series) -> bool:
    """Whether text that is mostly numbers identifies things, as opposed to measuring them."""
    if text.str.contains(_LEADING_ZERO).any() or _is_majority(text.str.contains(f"{_LONG_INTEGER}|{_PHONE_NUMBER}")):
        return True
    distinct_remarks = remarks.unique()
    code_count = distinct_remarks.str.contains(_CODE).sum()
    if code_count == 0 or code_count < len(distinct_remarks) / 2:
        return False
    return code_count > _MAX_REMARK_CODE_COUNT or not text.str.contains(r"^[+-]?\d*[.,]\d+$").any()


def _warn_if_quantities(text: pl.Series, label: str) -> None:
    units = text.str.extract(_QUANTITY)
    has_one_unit = units.drop_nulls().n_unique() == 1 and units.count() > 0.8 * len(text)
    if has_one_unit and text.n_unique() > 5:
        emit_warning(
            f"{label} looks like numbers, but is read as categories, as it holds "
            f"{text.filter(units.is_not_null()).min()!r}. If they are quantities, make them plain numbers."
        )
