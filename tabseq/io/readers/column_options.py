"""What a caller says about a source's columns, and the stand-in for a column that Polars can't hold."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from tabseq.io.frames import PLACEHOLDER_TYPE
from tabseq.io.names import match_name


@dataclass(frozen=True)
class ColumnOptions:
    """The arguments of `open_table`, which describes them."""

    opaque_names: Collection[str] = ()
    period_end_names: Collection[str] = ()
    required_names: Collection[str] = ()
    keeps_verbatim: bool = False
    keeps_named_index: bool = True

    def is_opaque(self, name: str) -> bool:
        return match_name(name, self.opaque_names) is not None

    def is_period_end(self, name: str) -> bool:
        return match_name(name, self.period_end_names) is not None

    def keeps_index(self, name: str) -> bool:
        return match_name(name, self.required_names) is not None

    def keeps_index_level(self, name: str) -> bool:
        return self.keeps_named_index or self.keeps_index(name)


def make_placeholder(name: str, row_count: int, offset: int = 0) -> pl.Series:
    row_indices = pl.Series(PLACEHOLDER_TYPE.fields[0].name, np.arange(offset, offset + row_count))
    return row_indices.to_frame().to_struct(name)
