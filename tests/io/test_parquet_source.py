"""Reading a Parquet source one file at a time, as Ray's workers do, gives the rows of the whole source."""

import polars as pl
import pytest

from tabseq.io.parquet_source import ParquetSource
from tabseq.io.readers import read_frame

FIRST = pl.DataFrame({"id": [1, 2], "value": [1, None]})
SECOND = pl.DataFrame({"extra": [True], "VALUE": [0.5], "id": ["x"]})


@pytest.mark.parametrize(
    "names",
    [
        ("a.parquet", "nested/*.parquet"),
        ("day=2024-01-01/a.parquet", "day=2024-01-02/a.parquet"),
        ("shop=007/a.parquet", "shop=x%20y/a.parquet"),
        ("shop=1/a.parquet", "shop=__HIVE_DEFAULT_PARTITION__/a.parquet"),
        ("shop=1/a.parquet", "shop=NULL/a.parquet"),
        ("id=5/a.parquet", "id=6/a.parquet"),
        ("id=5/a.parquet", "b.parquet"),
    ],
)
def test_files_match_single_scan(names, tmp_path):
    for name, table in zip(names, (FIRST, SECOND), strict=True):
        table.write_parquet(tmp_path / name, mkdir=True)
    expected = read_frame(tmp_path, "the log")
    source = ParquetSource.from_path(tmp_path)
    actual = pl.concat(batch for path in source.files for batch in source.read_file(path))
    assert source.row_count == 3
    assert actual.schema == source.empty_table.schema == expected.schema
    assert actual.equals(expected)
