"""A hash of entity ids that is the same in every process and release. Folds and saved watermarks depend on it."""

import hashlib

import numpy as np
import polars as pl

from tabseq.io.sql import open_connection

MIN_FACTORIZED_IDS = 100  # fewer ids are hashed in less time than finding their duplicates takes
MIN_QUERY_IDS = 5000  # fewer ids are hashed in less time than a query takes to start


def factorize_ids(ids: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct values of the text `ids`, which has no nulls, and each id's index among them."""
    encoded = ids.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    return pl.Series(encoded.dictionary), encoded.indices.to_numpy()


def hash_ids(ids: pl.Series) -> pl.Series:
    """The last 8 bytes of each id's MD5 digest, as a little-endian integer. `ids` has no nulls."""
    if len(ids) < MIN_FACTORIZED_IDS:
        return _compute_digests(ids)
    distinct_ids, indices = factorize_ids(ids)
    return pl.Series(_compute_digests(distinct_ids).to_numpy()[indices])


def _compute_digests(ids: pl.Series) -> pl.Series:
    if len(ids) < MIN_QUERY_IDS:
        digests = (hashlib.md5(text.encode(), usedforsecurity=False).digest() for text in ids.to_list())
        return pl.Series([int.from_bytes(digest[8:], "little") for digest in digests], dtype=pl.UInt64)
    with open_connection() as connection:
        connection.register("ids", ids.to_frame("id").to_arrow())
        return connection.sql("SELECT md5_number_lower(id) FROM ids").pl().to_series()
