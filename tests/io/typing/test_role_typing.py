"""A column's role depends on its values, not on whether its source has types."""

import datetime as dt
import io

import polars as pl
import pytest

from tabseq import TabseqWarning
from tabseq.io.types import Role
from tabseq.io.typing.roles import infer_role

LABEL = "Column 'value' of the log"
TEXT_BY_ROLE = {
    Role.NUMBER: [
        [],
        ["NA"],
        ["1.5", "2.5", "3.5", "4.5", "not run", "<0.5", "ERROR"],
        ["1.5", "2.5", "3.5", "E01"],
        ["1E3", "2.5E-3"],
        ["+5", "-3", "$4"],
        ["20250301", "20250399"],
    ],
    Role.CATEGORY: [
        ["a", "b", "1"],
        ["007", "12", "13"],
        ["85123A", "71053", "22752", "12E3", "POST"],
        ["+447700900123", "+447700900456"],
        ["3.9.12", "1.2.10", "10.1.11"],
        ["May", "June", "Mon"],
        ["P1D", "P2D"],
    ],
    None: [
        ["01/02/2025", "03/04/2025"],
        ["01/02/25"],
        ["2025-03-01 10:00 CST"],
        ["pending"] * 9 + ["2025-03-01", "2025-03-02"],
        ["pending"] * 9 + ["20250301", "20250302"],
        ["0"] * 9 + ["1 Mar 2025"],
        ["00000000", "20250301", "99991231"],
        ["2025-03", "2025Q1", "2025-W10"],
        ["Jun 14 15:16:01"],
        ["13 März 2025"],
        ["8:30 PM"],
    ],
}


@pytest.mark.parametrize(
    ("values", "expected"), [(values, role) for role, cases in TEXT_BY_ROLE.items() for values in cases]
)
def test_text_role_is_inferred(values, expected):
    assert infer_role(pl.Series(values, dtype=pl.String), None, LABEL) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (7, Role.NUMBER),
        (1e20, Role.NUMBER),
        (True, Role.NUMBER),
        (dt.timedelta(hours=26), Role.NUMBER),
        (4111111111111111, Role.NUMBER),
        (20250301, None),
        (20250301.0, None),
        (dt.date(2025, 3, 1), None),
        (dt.datetime(2025, 3, 1, 8, tzinfo=dt.UTC), None),
        (dt.time(8, 30), None),
    ],
)
def test_csv_text_has_role_of_typed_column(value, expected):
    column = pl.Series("value", [value])
    text = pl.read_csv(io.StringIO(column.to_pandas().to_csv(index=False)), infer_schema=False)["value"]
    assert infer_role(column, None, LABEL) == expected
    assert infer_role(text, None, LABEL) == expected


def test_dtype_decides_for_categoricals_and_lists():
    assert infer_role(pl.Series(["1", "2"], dtype=pl.Categorical), None, LABEL) == Role.CATEGORY
    assert infer_role(pl.Series(["2025-03-01"], dtype=pl.Categorical), None, LABEL) is None
    assert infer_role(pl.Series([], dtype=pl.Categorical), None, LABEL) == Role.NUMBER
    assert infer_role(pl.Series([[1]]), None, LABEL) is None


def test_quantities_with_unit_emit_warning():
    with pytest.warns(TabseqWarning, match=r"'value' of the log looks like numbers.*'0 kg'"):
        assert infer_role(pl.Series([f"{weight} kg" for weight in range(10)]), None, LABEL) == Role.CATEGORY
