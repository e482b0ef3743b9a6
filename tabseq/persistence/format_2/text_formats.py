"""Format 2 did not record how text was parsed. These formats read a table as its models did."""

from tabseq.persistence.spec import Spec

_CSV_MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_ID_FORMAT = {"missing_markers": [], "strips_zero_fraction": False, "keeps_empty_text": False}
_NUMERIC_TIME_FORMAT = {"time_type": "number", "day_order": None, "is_compact": False}


def _make_category_format(column: str, categories: list[str]) -> Spec:
    """A marker was missing in a CSV file and a category elsewhere. The vocabulary shows which the model saw."""
    text_format = {
        "missing_markers": [marker for marker in _CSV_MISSING_MARKERS if marker not in categories],
        "strips_zero_fraction": False,
        "keeps_empty_text": "" in categories,
    }
    return {"column": column, "format": text_format}


def _make_table_format(schema: Spec, time_keys: list[str], categories: list[Spec], empty_columns: list[str]) -> Spec:
    numeric_keys = time_keys if schema["time_type"] == "number" else []
    return {
        "decimal_mark": None,
        "ids": [{"key": key, "format": _ID_FORMAT} for key in ("entity", "variable")],
        "times": [{"key": key, "format": _NUMERIC_TIME_FORMAT} for key in numeric_keys],
        "categories": categories,
        "remark_columns": empty_columns,
    }


def _list_categories(schema: Spec) -> dict[str, list[str]]:
    return {vocabulary["column"]: list(vocabulary["categories"]) for vocabulary in schema["vocabularies"]}


def make_log_format(schema: Spec, log_names: list[str]) -> Spec:
    """`schema` is in format 3."""
    categories = _list_categories(schema)
    numbers = [column for column in schema["columns"] if column["role"] == "number"]
    fractions = schema["observed_fractions"]
    tables = []
    for log in log_names:
        category_formats = [
            _make_category_format(column["field"], categories[f"{log}.{column['field']}" if log else column["field"]])
            for column in schema["columns"]
            if column["log"] == log and column["role"] == "category"
        ]
        empty_columns = [
            column["field"] for index, column in enumerate(numbers) if column["log"] == log and not fractions[index]
        ]
        tables.append({"log": log, "format": _make_table_format(schema, ["time"], category_formats, empty_columns)})
    return {"tables": tables, "dates_at_day_end": False, "numeric_time_range": None}


def make_row_format(schema: Spec, static_columns: list[Spec]) -> Spec:
    """X's text was never parsed, so each value is a category."""
    text_format = _ID_FORMAT | {"keeps_empty_text": True}
    categories = [
        {"column": column["name"], "format": text_format} for column in static_columns if column["role"] == "category"
    ]
    return _make_table_format(schema, ["cutoff"], categories, [])
