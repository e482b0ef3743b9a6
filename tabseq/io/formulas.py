"""Keeps text in CSV output from becoming a spreadsheet formula, reversibly.

Such text gets a leading apostrophe. So does text that already looks escaped, which makes reading the exact inverse.
"""

import polars as pl

from tabseq.io.frames import join_columns

_SPACE = r"[\x00-\x20\x{a0}\x{3000}\x{feff}]"
_OPERATOR = r"[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]"  # with the full-width forms
_FORMULA = rf"^'*([\t\r\n]|{_SPACE}*{_OPERATOR})"
_DIGITS = r"[.,]?[0-9]([0-9.,]|[ '\x{a0}\x{202f}][0-9]{3})*([eE][+-]?[0-9]+)?"
_SIGNED_NUMBER = rf"^ *[+-][$€£¥₹]?{_DIGITS} ?[%$€£¥₹]? *$"


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Escape the header and the cells of every text column."""
    names = _escape_text(pl.Series(table.columns, dtype=pl.String))
    return join_columns(_escape_column(column).alias(name) for column, name in zip(table, names, strict=True))


def _escape_column(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _escape_text(column.cast(pl.String))
    return column


def _escape_text(text: pl.Series) -> pl.Series:
    is_formula = _is_formula(text)
    return ("'" + text).zip_with(is_formula, text) if is_formula.any() else text


def unescape_formulas(text: pl.Series) -> pl.Series:
    """The values that `text` had before it was escaped."""
    has_apostrophe = text.str.starts_with("'")
    if not has_apostrophe.any():
        return text
    rest = text.str.slice(1)
    return rest.zip_with(has_apostrophe & _is_formula(rest), text)


def _is_formula(text: pl.Series) -> pl.Series:
    return text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
