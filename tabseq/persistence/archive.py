"""Writes and reads a spec as one zip: a JSON manifest, arrays in safetensors, and columns in Parquet. No pickle."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from tabseq.errors import InputError
from tabseq.io.files import replace_atomically
from tabseq.persistence.format_2 import is_format_2_stream_state, upgrade_format_2
from tabseq.persistence.spec import Spec, SpecEncoder
from tabseq.version import __version__

FORMAT = 3
OLDEST_FORMAT = 2
MAX_MODEL_BYTES = 2 << 30  # uncompressed
MANIFEST_NAME = "manifest.json"
ARRAYS_NAME = "weights.safetensors"
STREAM_STATE = "stream_state"  # the type of a spec that is not a model


class UnsupportedFileError(InputError):
    """The file may be intact, but this version of tabseq won't open it."""


def write_archive(spec: Spec, path: str | os.PathLike) -> None:
    """A stream state is stored uncompressed, so it needs no limit on its size."""
    encoder = SpecEncoder()
    manifest = {"format": FORMAT, "tabseq": __version__, "spec": encoder.encode_value(spec)}
    members = {MANIFEST_NAME: json.dumps(manifest).encode(), ARRAYS_NAME: safetensors.numpy.save(encoder.arrays)}
    members |= {name: _serialize_column(column) for name, column in encoder.columns.items()}
    members |= {name: text.encode() for name, text in encoder.texts.items()}
    is_model = spec["type"] != STREAM_STATE
    byte_count = sum(map(len, members.values()))
    if is_model and byte_count > MAX_MODEL_BYTES:
        raise InputError(
            f"The model has {byte_count:,} bytes, over the limit of {MAX_MODEL_BYTES >> 30} GiB, "
            "so it could not be opened again. Use a smaller Network or fewer columns."
        )
    compression = zipfile.ZIP_DEFLATED if is_model else zipfile.ZIP_STORED
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", compression, compresslevel=1) as archive,
    ):
        for name, content in members.items():
            archive.writestr(name, content)


def _serialize_column(column: pl.Series) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(pa.table({"values": column.to_arrow()}), buffer)
    return buffer.getvalue()


def holds_stream_state(path: str | os.PathLike) -> bool:
    """Reads the manifest only."""
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read(MANIFEST_NAME))
    return is_format_2_stream_state(manifest) if manifest["format"] == 2 else manifest["spec"]["type"] == STREAM_STATE


@contextmanager
def open_archive(path: str | os.PathLike) -> Iterator[Spec]:
    """The file's spec, in the current format. Any error in the block is reported as damage to the file."""
    quoted_path = repr(os.fspath(path))
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise InputError(f"There is no model file {quoted_path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
            if byte_count > max(MAX_MODEL_BYTES, os.path.getsize(path)):
                raise UnsupportedFileError(
                    f"{quoted_path} unpacks to more than the limit of {MAX_MODEL_BYTES >> 30} GiB."
                )
            spec = _read_spec(archive, quoted_path)
        yield spec
    except (UnsupportedFileError, ImportError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{quoted_path} is damaged, or is not a tabseq model ({error!r:.200}). Save the model again."
        ) from error


def _read_spec(archive: zipfile.ZipFile, quoted_path: str) -> Spec:
    manifest = json.loads(archive.read(MANIFEST_NAME))
    version = manifest["format"]
    if not OLDEST_FORMAT <= version <= FORMAT:
        remedy = "Upgrade tabseq." if version > FORMAT else "It predates the first release: fit it again."
        raise UnsupportedFileError(
            f"{quoted_path} has format {version}, and this tabseq reads formats {OLDEST_FORMAT} to {FORMAT}. {remedy}"
        )
    arrays = safetensors.numpy.load(archive.read(ARRAYS_NAME))

    def read_array(key: str) -> np.ndarray:
        return arrays[key].copy()  # safetensors' own are read-only

    def read_column(name: str) -> pa.ChunkedArray:
        return pq.ParquetFile(io.BytesIO(archive.read(name))).read()["values"]

    readers: dict[str, Callable[[str], object]] = {
        "$array": read_array,
        "$column": lambda name: pl.Series(read_column(name)),
        "$time": lambda name: read_column(name)[0].as_py(),
        "$text": lambda name: archive.read(name).decode(),
        "$float": float,
    }
    if version == 2:
        return upgrade_format_2(manifest, readers)
    return {key: _decode_value(value, readers) for key, value in manifest["spec"].items()}


def _decode_value(value: object, readers: dict[str, Callable[[str], object]]) -> object:
    if isinstance(value, list):
        return [_decode_value(item, readers) for item in value]
    if not isinstance(value, dict):
        return value
    for tag in value.keys() & readers.keys():
        return readers[tag](value[tag])
    return {key: _decode_value(item, readers) for key, item in value.items()}
