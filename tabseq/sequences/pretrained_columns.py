"""Checks that a log has the columns that a pretrained encoder reads, and no others."""

from tabseq.errors import InputError, emit_warning
from tabseq.io.columns import Column
from tabseq.io.types import Role


def check_pretrained_columns(pretrained_columns: list[Column], columns: list[Column]) -> None:
    """`columns` are inferred from the events of this fit, which may lack some of a long log's variables."""
    expected = {column.name.casefold(): column for column in pretrained_columns}
    actual = {column.name.casefold(): column for column in columns}
    missing = [column for key, column in expected.items() if key not in actual]
    unknown = [column for key, column in actual.items() if key not in expected]
    retyped = [
        column
        for key, column in expected.items()
        if column.role == Role.NUMBER and key in actual and actual[key].role != Role.NUMBER
    ]
    problems = {
        "the log lacks {}": _list_stored_names(missing),
        "the encoder doesn't know {}, which ignore= leaves out": _list_stored_names(unknown),
        "the encoder expects numbers in {}": [column.name for column in retyped],
    }
    details = [template.format(", ".join(map(repr, names))) for template, names in problems.items() if names]
    if details:
        raise InputError(
            f"pretrained= was fitted on other columns: {'; '.join(details)}. Match them, or pretrain on this log."
        )
    variable_names = [column.name for column in unknown if column.is_variable]
    if variable_names:
        emit_warning(f"pretrained= doesn't know the variables {variable_names}, so they are left out.")


def _list_stored_names(columns: list[Column]) -> list[str]:
    return [column.name for column in columns if not column.is_variable and not column.is_code]
