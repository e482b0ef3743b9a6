"""Maps categories to integer codes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from tabseq.io.hashing import hash_ids
from tabseq.io.typing.text import SHORT_COLUMN_LENGTH
from tabseq.persistence.spec import Spec

MIN_CATEGORY_COUNT = 3  # rarer categories share the code of unseen ones
MAX_CATEGORIES = 1 << 15
RARE_CODE = 0
MIN_RARE_HASH = 1 << 62  # above every code


def normalize_text(text: pl.Series) -> pl.Series:
    """Remove differences of letter case, surrounding space and Unicode form."""
    return text.str.strip_chars().str.normalize("NFKC").str.to_lowercase()


def hash_rare_categories(column: pl.Series, is_rare: np.ndarray) -> np.ndarray:
    """An int64 of at least `MIN_RARE_HASH` for each value that `is_rare`, and zero for the others."""
    hashes = np.zeros(len(column), np.int64)
    if is_rare.any():
        hashes[is_rare] = MIN_RARE_HASH + hash_ids(column.filter(is_rare)).to_numpy() % MIN_RARE_HASH
    return hashes


@dataclass(frozen=True)
class _CategoryIndex:
    categories: pl.Series

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.categories)

    @cached_property
    def _code_by_category(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories.to_list(), 1)}

    def look_up_codes(self, column: pl.Series) -> np.ndarray:
        """One plus the index in `categories`; zero for any other value."""
        if len(column) <= SHORT_COLUMN_LENGTH:
            return np.array([self._code_by_category.get(value, 0) for value in column.to_list()], np.int32)
        indices = column.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        return (indices.fill_null(-1) if indices.has_nulls() else indices).to_numpy() + 1


@dataclass(frozen=True)
class Vocabulary:
    """Code 0 is for rare and unseen categories. The others follow in descending order of frequency."""

    categories: pl.Series
    is_frozen: bool = False  # whether the current fit must add no category; not saved

    @classmethod
    def fit(cls, column: pl.Series) -> Self:
        counts = column.drop_nulls().alias("category").value_counts().filter(pl.col("count") >= MIN_CATEGORY_COUNT)
        return cls(counts.sort("count", "category", descending=[True, False])["category"].head(MAX_CATEGORIES))

    def extend_with(self, column: pl.Series) -> "Vocabulary":
        """New categories follow the old ones, which keep their codes. An empty vocabulary stays empty."""
        if self.is_frozen or not len(self.categories):
            return self
        new_categories = Vocabulary.fit(column.filter(self.encode_column(column) == RARE_CODE)).categories
        return Vocabulary(pl.concat([self.categories, new_categories]).head(MAX_CATEGORIES))

    @property
    def code_count(self) -> int:
        return len(self.categories) + 1

    @cached_property
    def _index(self) -> _CategoryIndex:
        return _CategoryIndex(self.categories)

    @cached_property
    def _normalized_lookup(self) -> tuple[_CategoryIndex, np.ndarray]:
        """The distinct normalized categories and, after `RARE_CODE`, the code of the most frequent form of each."""
        normalized = normalize_text(self.categories)
        is_first = normalized.is_first_distinct()
        return _CategoryIndex(normalized.filter(is_first)), np.append(RARE_CODE, np.flatnonzero(is_first) + 1)

    def encode_column(self, column: pl.Series) -> np.ndarray:
        """Nulls get -1. A category without a code takes that of one with the same normalized text."""
        codes = self._index.look_up_codes(column)
        if column.has_nulls():
            codes -= column.is_null().to_numpy()
        unknown_indices = np.flatnonzero(codes == RARE_CODE)
        if len(self.categories) and len(unknown_indices):
            normalized_index, normalized_codes = self._normalized_lookup
            unknown_values = normalize_text(column.gather(unknown_indices))
            codes[unknown_indices] = normalized_codes[normalized_index.look_up_codes(unknown_values)]
        return codes


def vocabularies_to_spec(vocabularies: Mapping[str, Vocabulary]) -> list[Spec]:
    return [{"column": name, "categories": vocabulary.categories} for name, vocabulary in vocabularies.items()]


def vocabularies_from_spec(specs: list[Spec]) -> dict[str, Vocabulary]:
    return {spec["column"]: Vocabulary(spec["categories"].alias("category")) for spec in specs}
