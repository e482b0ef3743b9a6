"""Encodes the static columns of X, which are those other than its keys, as numbers and codes."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from tabseq.persistence.spec import Spec
from tabseq.preprocess.scaling import Scaler
from tabseq.preprocess.vocabulary import Vocabulary, vocabularies_from_spec, vocabularies_to_spec

DEFAULT_NUMBER_DTYPE = "float64"


class StaticRows(Protocol):
    @property
    def static(self) -> dict[str, pl.Series]:
        """Float columns for numbers, and string columns for categories."""

    def __len__(self) -> int: ...


def _stack_numbers(rows: StaticRows, names: list[str], dtype: str) -> np.ndarray:
    values = np.empty((len(rows), len(names)), dtype)
    for index, name in enumerate(names):
        values[:, index] = rows.static[name].to_numpy()
    return values


@dataclass(frozen=True)
class StaticEncoder:
    number_names: list[str]
    number_dtype: str  # numbers are rounded to this before they are scaled
    scaler: Scaler
    vocabularies: dict[str, Vocabulary]

    @classmethod
    def fit(cls, rows: StaticRows) -> Self:
        number_names = [name for name, column in rows.static.items() if column.dtype.is_float()]
        vocabularies = {
            name: Vocabulary.fit(column) for name, column in rows.static.items() if not column.dtype.is_float()
        }
        scaler = Scaler.fit(_stack_numbers(rows, number_names, DEFAULT_NUMBER_DTYPE))
        return cls(number_names, DEFAULT_NUMBER_DTYPE, scaler, vocabularies)

    def extend_vocabularies(self, rows: StaticRows) -> Self:
        vocabularies = {
            name: vocabulary.extend_with(rows.static[name]) for name, vocabulary in self.vocabularies.items()
        }
        return replace(self, vocabularies=vocabularies)

    def encode_numbers(self, rows: StaticRows) -> np.ndarray:
        """The scaled values, with zero where missing, and then a missing indicator for each."""
        values = self.scaler.transform(_stack_numbers(rows, self.number_names, self.number_dtype))
        return np.hstack([np.nan_to_num(values), np.isnan(values)])

    @property
    def cardinalities(self) -> list[int]:
        """How many codes `encode_categories` has for each column."""
        return [vocabulary.code_count + 1 for vocabulary in self.vocabularies.values()]

    def encode_categories(self, rows: StaticRows) -> np.ndarray:
        """Code 0 is for null, and code 1 for rare categories."""
        codes = np.empty((len(rows), len(self.vocabularies)), np.int64)
        for index, (name, vocabulary) in enumerate(self.vocabularies.items()):
            codes[:, index] = vocabulary.encode_column(rows.static[name]) + 1
        return codes

    def to_spec(self) -> Spec:
        return {
            "number_columns": self.number_names,
            "number_dtype": self.number_dtype,
            "scaler": self.scaler.to_spec(),
            "vocabularies": vocabularies_to_spec(self.vocabularies),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        vocabularies = vocabularies_from_spec(spec["vocabularies"])
        return cls(spec["number_columns"], spec["number_dtype"], Scaler.from_spec(spec["scaler"]), vocabularies)
