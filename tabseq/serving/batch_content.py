"""Identifies a batch by its rows, so that neither a file's name nor its compression or row order matters."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
import polars as pl

from tabseq.io.events import Events, describe_log
from tabseq.io.frames import PLACEHOLDER_TYPE
from tabseq.io.hashing import hash_ids
from tabseq.io.readers import RawTable
from tabseq.io.readers.tables import get_batch_size
from tabseq.io.shared_sources import name_sources


class BatchContent(NamedTuple):
    digest: str
    schema: pl.Schema


def read_batch_contents(logs: dict[str, Events]) -> dict[str, BatchContent]:
    """By log. Each source is read once, without its lookups, which may change between a run and its retry."""
    source_names = name_sources(logs)
    contents = {}
    for name in set(source_names.values()):
        with logs[name].open_source(describe_log(name)) as table:
            contents[name] = BatchContent(_hash_table(table), table.schema)
    return {name: contents[source_name] for name, source_name in source_names.items()}


def _hash_table(table: RawTable) -> str:
    names = sorted(name for name, dtype in table.schema.items() if _has_json_form(dtype))
    hash_sum = 0  # a sum is independent of the rows' order, and counts duplicates
    for batch in table.iterate_batches(names, get_batch_size(len(names))):
        hash_sum += int(hash_ids(_format_rows(batch)).to_numpy().sum(dtype=np.uint64))
    return hashlib.sha256(json.dumps([names, table.row_count, hash_sum % 2**64]).encode()).hexdigest()


def _has_json_form(dtype: pl.DataType) -> bool:
    """No model reads a column of another type."""
    has_nested_binary = dtype.is_nested() and pl.Binary in pl.datatypes.unpack_dtypes(dtype)
    return dtype != PLACEHOLDER_TYPE and not has_nested_binary


def _format_rows(batch: pl.DataFrame) -> pl.Series:
    """As JSON. Unlike Polars' own row hashes, this text doesn't depend on the process or the release."""
    columns = {str(index): column for index, column in enumerate(batch)}
    return pl.DataFrame(columns).with_columns(pl.col(pl.Binary).bin.encode("hex")).to_struct().struct.json_encode()
