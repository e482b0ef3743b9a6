"""A spec is a dict of JSON values, arrays, Polars columns and times. docs/format.md names its fields."""

import datetime as dt
import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.frames import make_time_array

type Spec = dict[str, Any]

MAX_INLINE_TEXT = 1000  # characters; a longer string, such as a booster, is an archive member of its own


class HasSpec(Protocol):
    def to_spec(self) -> Spec: ...


def to_optional_spec(value: HasSpec | None) -> Spec | None:
    return None if value is None else value.to_spec()


@dataclass
class SpecEncoder:
    """Converts a spec to JSON values. What JSON can't hold is set aside, and replaced by `{"$TYPE": KEY}`."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    columns: dict[str, pl.Series] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def encode_value(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self.encode_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.encode_value(item) for item in value]
        if isinstance(value, np.ndarray):
            return {"$array": _store_value(self.arrays, "", np.asarray(value, order="C"))}
        if isinstance(value, pl.Series):
            return {"$column": _store_value(self.columns, ".parquet", value)}
        if isinstance(value, np.datetime64 | np.timedelta64 | dt.date | dt.timedelta):
            return {"$time": _store_value(self.columns, ".parquet", pl.Series(make_time_array(value)))}
        return self._encode_scalar(value.item() if isinstance(value, np.generic) else value)

    def _encode_scalar(self, value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if isinstance(value, str) and len(value) > MAX_INLINE_TEXT:
            return {"$text": _store_value(self.texts, ".txt", value)}
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(f"The model holds {value!r:.100}, a {type(value).__name__}, which only pickle could save.")


def _store_value[T](store: dict[str, T], suffix: str, value: T) -> str:
    key = f"{len(store)}{suffix}"
    store[key] = value
    return key


def hash_spec(spec: Spec) -> str:
    """A SHA-256 digest of every value in `spec`. Saving and loading leave it unchanged."""
    encoder = SpecEncoder()
    digest = hashlib.sha256(json.dumps(encoder.encode_value(spec)).encode())
    for array in encoder.arrays.values():
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    digest.update(json.dumps([column.to_list() for column in encoder.columns.values()], default=str).encode())
    digest.update(json.dumps(encoder.texts).encode())
    return digest.hexdigest()
