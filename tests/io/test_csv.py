"""CSV files in common dialects give the clean file's result, or a message that names the cause."""

import datetime as dt

import polars as pl
import pytest

import tabseq
from synthetic_logs import compute_lags

CLEAN_FILE = "id,t,amount\n007,2024-01-02,1.5\n007,2024-01-13,\n7,2024-02-01,1200.25\n"
ROWS = pl.DataFrame({"id": ["007", "7"], "cutoff": dt.date(2024, 3, 1)})


def replace_dates(first, second, third):
    return CLEAN_FILE.replace("2024-01-02", first).replace("2024-01-13", second).replace("2024-02-01", third)


def compute_csv_features(text, directory):
    (directory / "log.csv").write_bytes(text.encode())
    return compute_lags(directory / "log.csv", ROWS)


EQUIVALENT_FILES = {
    "decimal commas": CLEAN_FILE.replace(",", ";").replace(".", ","),
    "thousands": CLEAN_FILE.replace("1200.25", '"1,200.25"'),
    "spaced thousands": CLEAN_FILE.replace(",", ";").replace(".", ",").replace("1200", "1\u00a0200"),
    "currency": CLEAN_FILE.replace("1200.25", '"$1,200.25"').replace("1.5", "$1.50"),
    "percent": CLEAN_FILE.replace("1200.25", "120025%").replace("1.5", "150 %"),
    "byte-order mark": "\ufeff" + CLEAN_FILE.replace("\n", "\r\n"),
    "trailing separator": CLEAN_FILE.replace("\n", ",\n"),
    "title": "Sales in 2024\n\n" + CLEAN_FILE,
    "padded title": "Sales,,\n,,\n" + CLEAN_FILE,
    "blank rows": CLEAN_FILE.replace("\n7,", "\n\n,,\n7,"),
    "mixed line ends": CLEAN_FILE.replace("1.5\n", "1.5\r\n"),
    "NA": CLEAN_FILE.replace(",\n", ",NA\n"),
    "capitals": CLEAN_FILE.replace("id,t", "ID, T"),
    "day first": replace_dates("02/01/2024", "13/01/2024", "01/02/2024"),
    "month first": replace_dates("1/2/2024", "1/13/2024", "2/1/2024"),
    "dots": replace_dates("02.01.2024", "13.01.2024", "01.02.2024"),
    "compact": replace_dates("20240102", "20240113", "20240201"),
}
INVALID_FILES_BY_MESSAGE = {
    "day or the month": replace_dates("02/01/2024", "03/01/2024", "01/02/2024"),
    "holds '01/02/24'": replace_dates("2024-01-02", "2024-01-13", "01/02/24"),
    "with and without a zone": replace_dates("2024-01-02 10:00Z", "2024-01-13 10:00", "2024-02-01 10:00"),
    "decimals or thousands": CLEAN_FILE.replace("1200.25", '"1,200"').replace("1.5", "2"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_dialect_gives_same_features(variant, tmp_path):
    actual = compute_csv_features(EQUIVALENT_FILES[variant], tmp_path)
    assert actual["lag_count", "lag_amount_last", "lag_events_since"].rows() == [(2, 1.5, 48), (1, 1200.25, 29)]
    assert actual.equals(compute_csv_features(CLEAN_FILE, tmp_path))


@pytest.mark.parametrize("message", INVALID_FILES_BY_MESSAGE)
def test_invalid_file_is_refused(message, tmp_path):
    with pytest.raises(tabseq.InputError, match=message):
        compute_csv_features(INVALID_FILES_BY_MESSAGE[message], tmp_path)


def test_numbers_with_unit_emit_warning():
    log = pl.DataFrame({"id": "7", "t": dt.date(2024, 1, 1), "weight": [f"{weight} kg" for weight in range(10)]})
    with pytest.warns(tabseq.TabseqWarning, match="'weight' of the log looks like numbers.*'0 kg'"):
        compute_lags(log, ROWS)
