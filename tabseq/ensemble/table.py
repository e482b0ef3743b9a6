"""Builds the table that the members read, from a row's own columns and its lag features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabseq.ensemble.target_encoding import TargetEncoder
from tabseq.persistence.spec import Spec
from tabseq.preprocess.centering import choose_centers
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.static import StaticEncoder
from tabseq.preprocess.time_features import encode_calendar
from tabseq.sequences.blocks import LAGS, Blocks, FeatureColumn
from tabseq.sequences.rows import Rows
from tabseq.validation.plan import ValidationPlan

CATEGORY_CODES = "category_codes"
TARGET_MEANS = "target_means"
STATIC_NUMBERS = "static_numbers"
CALENDAR = "calendar"
DEFAULT_BLOCK_NAMES = (CATEGORY_CODES, TARGET_MEANS, STATIC_NUMBERS, CALENDAR, LAGS)
CUTOFF_SOURCE = "(the cutoff)"
MIN_ROWS_PER_CATEGORY = 300  # with fewer, trees that split on sets of categories overfit


class TableColumn(NamedTuple):
    block: str
    source: str  # the user's column that it comes from
    lag_name: str | None = None  # the lag feature that it holds or encodes, if any
    item: int = 0  # the output of a target mean, or the index of a calendar period


@dataclass(frozen=True)
class TableBuilder:
    """The categories are X's own, and then the lag features in `category_lag_names`."""

    block_names: list[str]  # in the table's order
    static_encoder: StaticEncoder
    calendar_periods: list[float]
    category_lag_names: list[str]
    target_encoder: TargetEncoder
    lag_centers: np.ndarray  # subtracted from the lag features before they are cast to float32
    zeroed_columns: np.ndarray  # of the table; no member may read them
    lag_columns: list[FeatureColumn]  # not saved, as the model's history has them

    @classmethod
    def fit(
        cls,
        rows: Rows,
        blocks: Blocks,
        labels: Labels,
        train_masks: list[np.ndarray],
        plan: ValidationPlan,
        lag_columns: list[FeatureColumn],
        calendar_periods: list[float],
    ) -> Self:
        builder = cls(
            block_names=list(DEFAULT_BLOCK_NAMES),
            static_encoder=StaticEncoder.fit(plan.drop_misleading_columns(rows)),
            calendar_periods=calendar_periods,
            category_lag_names=[column.name for column in lag_columns if column.is_target_encoded],
            target_encoder=TargetEncoder(np.empty(0), []),
            lag_centers=choose_centers(blocks[LAGS]),
            zeroed_columns=np.empty(0, np.int64),
            lag_columns=lag_columns,
        )
        codes = builder._encode_categories(rows, blocks)
        target_encoder = TargetEncoder.fit(codes, builder.cardinalities, rows.cutoff, labels, train_masks, plan)
        builder = replace(builder, target_encoder=target_encoder)
        sample = sample_indices(len(rows))
        table = builder.build_table(rows[sample], {LAGS: blocks[LAGS][sample]}, plan.folds.assign_rows(rows[sample]))
        return replace(builder, zeroed_columns=plan.find_time_proxies(table, rows.cutoff[sample]))

    @cached_property
    def _category_lag_indices(self) -> list[int]:
        indices = {column.name: index for index, column in enumerate(self.lag_columns)}
        return [indices[name] for name in self.category_lag_names]

    @property
    def cardinalities(self) -> list[int]:
        lag_cardinalities = [(self.lag_columns[index].cardinality or 0) + 1 for index in self._category_lag_indices]
        return self.static_encoder.cardinalities + lag_cardinalities

    def _encode_categories(self, rows: Rows, blocks: Blocks) -> np.ndarray:
        """Code 0 is for none."""
        lag_codes = blocks[LAGS][:, self._category_lag_indices].astype(np.int64) + 1
        return np.hstack([self.static_encoder.encode_categories(rows), lag_codes])

    def build_table(self, rows: Rows, blocks: Blocks, fold: np.ndarray, label_time_limit: float = np.inf) -> np.ndarray:
        codes = self._encode_categories(rows, blocks)
        all_blocks = blocks | {
            CATEGORY_CODES: codes,
            TARGET_MEANS: self.target_encoder.encode_codes(codes, fold, np.minimum(rows.cutoff, label_time_limit)),
            STATIC_NUMBERS: self.static_encoder.encode_numbers(rows),
            CALENDAR: encode_calendar(rows.cutoff, self.calendar_periods),
            LAGS: np.subtract(blocks[LAGS], self.lag_centers, out=np.empty(blocks[LAGS].shape, np.float32)),
        }
        table = np.hstack([all_blocks[name] for name in self.block_names], dtype=np.float32)
        table[:, self.zeroed_columns] = 0
        return table

    def list_columns(self) -> list[TableColumn]:
        """The table's layout."""
        lags = [TableColumn(LAGS, column.source, column.name) for column in self.lag_columns]
        categories = [TableColumn(CATEGORY_CODES, name) for name in self.static_encoder.vocabularies]
        categories += [lags[index]._replace(block=CATEGORY_CODES) for index in self._category_lag_indices]
        target_means = [
            column._replace(block=TARGET_MEANS, item=output)
            for column, table in zip(categories, self.target_encoder.tables, strict=True)
            for output in range(table.shape[-1])
        ]
        numbers = [TableColumn(STATIC_NUMBERS, name) for name in self.static_encoder.number_names]
        periods = [TableColumn(CALENDAR, CUTOFF_SOURCE, item=index) for index in range(len(self.calendar_periods))]
        columns = {
            CATEGORY_CODES: categories,
            TARGET_MEANS: target_means,
            STATIC_NUMBERS: numbers * 2,  # values, and missing indicators
            CALENDAR: periods * 2,  # sines, and cosines
            LAGS: lags,
        }
        return [column for name in self.block_names for column in columns[name]]

    def find_group_columns(self) -> dict[str, np.ndarray]:
        """The table's columns for each named group of lag features."""
        lag_groups = {column.name: column.group for column in self.lag_columns}
        groups = np.array([lag_groups.get(column.lag_name or "", "") for column in self.list_columns()])
        return {name: np.flatnonzero(groups == name) for name in dict.fromkeys(lag_groups.values()) if name}

    def select_categorical_columns(self, row_count: int) -> list[int]:
        """The table's columns that have enough rows for each category to be split on as categories."""
        indices = [index for index, column in enumerate(self.list_columns()) if column.block == CATEGORY_CODES]
        return [
            index
            for index, cardinality in zip(indices, self.cardinalities, strict=True)
            if row_count >= MIN_ROWS_PER_CATEGORY * cardinality
        ]

    def to_spec(self) -> Spec:
        return {
            "blocks": self.block_names,
            "static_encoder": self.static_encoder.to_spec(),
            "calendar_periods": self.calendar_periods,
            "category_lags": self.category_lag_names,
            "target_encoder": self.target_encoder.to_spec(),
            "lag_centers": self.lag_centers,
            "zeroed_columns": self.zeroed_columns,
        }

    @classmethod
    def from_spec(cls, spec: Spec, lag_columns: list[FeatureColumn]) -> Self:
        return cls(
            block_names=spec["blocks"],
            static_encoder=StaticEncoder.from_spec(spec["static_encoder"]),
            calendar_periods=spec["calendar_periods"],
            category_lag_names=spec["category_lags"],
            target_encoder=TargetEncoder.from_spec(spec["target_encoder"]),
            lag_centers=spec["lag_centers"],
            zeroed_columns=spec["zeroed_columns"],
            lag_columns=lag_columns,
        )
