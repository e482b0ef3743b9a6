"""Scanned events as plain arrays: numbers, category codes, and the bytes of text."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tabseq.io.columns import ENTITY, ORDER, TIME, get_event_dtypes
from tabseq.io.hashing import hash_ids
from tabseq.preprocess.event_arrays import get_number_matrix
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import RARE_CODE, hash_rare_categories

# With these bits set and cleared, the bits of a hash are a finite float64 of at least 2, which equals only itself.
_SET_HASH_BITS = np.uint64(1 << 62)
_CLEARED_HASH_BITS = np.uint64(1 << 61)


@dataclass(frozen=True)
class CodedEvents:
    """Each array has one row for each event."""

    entity: np.ndarray
    time: np.ndarray
    order: np.ndarray
    numbers: np.ndarray  # NaN for null
    codes: np.ndarray  # -1 for null
    text_bytes: np.ndarray  # (event, text column, byte), padded with zeros
    rare_hashes: np.ndarray  # (event, hashed column); zero unless the category is rare
    raw_values: np.ndarray  # (event, raw column), from `encode_raw_column`

    @classmethod
    def from_frame(cls, events: pl.DataFrame, schema: Schema, entity: np.ndarray | None = None) -> Self:
        """`entity` numbers the entities of a batch whose entity key is text."""
        if entity is None:
            entity = events[ENTITY].to_numpy()
        time = events[TIME].to_numpy()
        order = events[ORDER].to_numpy()
        numbers = get_number_matrix(events, schema.number_names)
        codes = _encode_categories(events, schema)
        rare_hashes = _compute_rare_hashes(events, codes, schema)
        raw_values = np.empty((len(events), len(schema.raw_names)))
        for index, name in enumerate(schema.raw_names):
            raw_values[:, index] = encode_raw_column(events[name])
        return cls(entity, time, order, numbers, codes, _encode_texts(events, schema), rare_hashes, raw_values)

    @classmethod
    def create_empty(cls, schema: Schema) -> Self:
        return cls.from_frame(pl.DataFrame(schema=get_event_dtypes(schema.columns)), schema)

    def __len__(self) -> int:
        return len(self.time)

    def take_events(self, indices: np.ndarray, entity: np.ndarray) -> "CodedEvents":
        """The events at `indices`, with the new entity numbers `entity`."""
        _, *arrays = vars(self).values()
        return CodedEvents(entity, *[array.take(indices, axis=0) for array in arrays])

    def __add__(self, other: "CodedEvents") -> "CodedEvents":
        return CodedEvents(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def encode_raw_column(column: pl.Series) -> np.ndarray:
    """Float64 values, NaN for null. A category is 62 bits of its text's hash, so it needs no vocabulary."""
    if column.dtype != pl.String:
        return column.cast(pl.Float64).to_numpy()
    hashes = hash_ids(column.fill_null("")).to_numpy() & ~_CLEARED_HASH_BITS | _SET_HASH_BITS
    return np.where(column.is_null().to_numpy(), np.nan, hashes.view(np.float64))


def _encode_categories(events: pl.DataFrame, schema: Schema) -> np.ndarray:
    codes = np.empty((len(events), len(schema.vocabularies)), np.int32)
    for index, (name, vocabulary) in enumerate(schema.vocabularies.items()):
        column_codes = vocabulary.encode_column(events[name])
        codes[:, index] = np.where(column_codes < 0, -1, column_codes + int(schema.code_offsets[index]))
    return codes


def _compute_rare_hashes(events: pl.DataFrame, codes: np.ndarray, schema: Schema) -> np.ndarray:
    hashes = np.empty((len(events), len(schema.hashed_names)), np.int64)
    for hash_index, name in enumerate(schema.hashed_names):
        index = schema.category_names.index(name)
        is_rare = codes[:, index] == schema.code_offsets[index] + RARE_CODE
        hashes[:, hash_index] = hash_rare_categories(events[name], is_rare)
    return hashes


def _encode_texts(events: pl.DataFrame, schema: Schema) -> np.ndarray:
    texts = np.empty((len(events), len(schema.text_names)), f"S{schema.text_byte_count}")
    for index, name in enumerate(schema.text_names):
        texts[:, index] = events[name].fill_null("").str.to_lowercase().cast(pl.Binary).to_list()
    return texts.view(np.uint8).reshape(*texts.shape, schema.text_byte_count)
