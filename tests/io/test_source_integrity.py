"""A source is read completely and correctly, or refused."""

import socket

import polars as pl
import pyarrow as pa
import pytest

import tabseq
from synthetic_logs import compute_lags
from tabseq.io import databases, sql

LOG = pl.DataFrame({"id": 1, "t": range(30_000)})
X = pl.DataFrame({"id": [1], "cutoff": [10**6]})
CODECS = {"gz": "gzip", "zst": "zstd"}
CORRUPTIONS = {
    "half": lambda content: content[: len(content) // 2],
    "last bytes": lambda content: content[:-3],
    "second frame": lambda content: content + content[:3],
    "empty": lambda content: b"",
    "trailing bytes": lambda content: content + b"other data",
}


def compress_log(suffix):
    return pa.compress(LOG.write_csv().encode(), CODECS[suffix], asbytes=True)


def count_events(source):
    return compute_lags(source, X)["lag_count"].item()


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_log_is_read_completely(suffix, tmp_path):
    more_rows = pa.compress(b"1,30000\n", CODECS[suffix], asbytes=True)
    (tmp_path / f"log.csv.{suffix}").write_bytes(compress_log(suffix) + more_rows)
    assert count_events(tmp_path / f"log.csv.{suffix}") == len(LOG) + 1


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", CODECS)
def test_corrupt_compressed_log_is_refused(suffix, corruption, tmp_path):
    (tmp_path / f"a.csv.{suffix}").write_bytes(compress_log(suffix))
    path = tmp_path / f"b.csv.{suffix}"
    path.write_bytes(CORRUPTIONS[corruption](compress_log(suffix)))
    for source in (path, tmp_path / "*", path.as_uri()):
        with pytest.raises(tabseq.InputError, match=f"b.csv.{suffix}' is truncated or corrupt"):
            count_events(source)


def test_gzip_checksum_is_verified(tmp_path):
    content = bytearray(compress_log("gz"))
    content[-8] ^= 1
    (tmp_path / "log.csv.gz").write_bytes(content)
    with pytest.raises(tabseq.InputError, match="truncated or corrupt"):
        count_events(tmp_path / "log.csv.gz")


@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-6f1c.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
def test_table_format_directory_is_refused(marker, table_format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    table = tmp_path / "lake" / "table"
    LOG.write_parquet(table / "data" / "part.parquet", mkdir=True)
    LOG.write_parquet(tmp_path / "lake" / "plain" / "part.parquet", mkdir=True)
    (table / marker).parent.mkdir()
    (table / marker).touch()
    (tmp_path / "link").symlink_to(table / "data")
    for source in (table, "lake", "~/lake", "lake/table/data", "lake/**/*.parquet", "lake/*/data/*", "link"):
        with pytest.raises(tabseq.InputError, match=f"{table_format} table .*export its current version"):
            count_events(source)
    assert count_events("~/lake/plain") == len(LOG)
    assert count_events("lake/table/data/part.parquet") == len(LOG)


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log.csv.gz"])
def test_url_without_extension_names_remedy(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # hides installed extensions
    monkeypatch.setattr(databases, "_idle_databases", [])
    with sql.open_connection() as connection:  # checked first, so that a regression downloads nothing
        assert sql.fetch_first_row(connection, "SELECT current_setting('autoinstall_known_extensions')") == (False,)
    with socket.socket() as reserved_port:
        reserved_port.bind(("127.0.0.1", 0))
        with pytest.raises(tabseq.InputError, match=r"install_extension\('httpfs'\)"):
            count_events(f"http://127.0.0.1:{reserved_port.getsockname()[1]}/{name}")
    assert not list(tmp_path.iterdir())
