"""Fills the empty cells of a table that holds entire histories, with a fitted imputation network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tabseq.inference.fill_policy import FillPolicy
from tabseq.inference.imputation import impute_steps
from tabseq.inference.unseen_categories import find_persistent_categories
from tabseq.io.columns import Column
from tabseq.io.events import Events
from tabseq.io.filling import Imputation, write_imputation
from tabseq.io.names import find_column
from tabseq.io.types import Role
from tabseq.io.typing.text import convert_text
from tabseq.nn.models.imputation_base import BaseImputationNet
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.pooling import find_bag_modes
from tabseq.preprocess.schema import Schema
from tabseq.sequences.event_steps import read_event_indices
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.steps import Steps
from tabseq.training.local_values import create_local_batch
from tabseq.training.runner import select_device
from tabseq.training.tensors import to_tensor


@dataclass(frozen=True)
class TableFiller:
    """The fitted state of a `SequenceImputer`. An entity's output does not depend on the table's other entities."""

    preprocessor: Preprocessor
    network: BaseImputationNet
    local_scaler: LocalScaler | None
    window: int  # in steps
    margin: int  # the steps of a window that are read only as context
    copies_rare_categories: bool
    device: str | None
    policy: FillPolicy

    @property
    def schema(self) -> Schema:
        return self.preprocessor.schema

    def fill_table(
        self, log: Events, table: pl.DataFrame, interval: bool, is_requested: np.ndarray, is_added: np.ndarray
    ) -> pl.DataFrame:
        """`table`, whose columns `log` describes, with its gaps filled and with the flag and interval columns.

        The rows outside the mask `is_requested` are only context, and their output is arbitrary. `is_added` marks
        the rows that are not the log's.
        """
        steps, event_indices = read_event_indices(self.preprocessor, log, table)
        for imputation in self._impute_columns(log, table, steps, event_indices, interval, is_requested, is_added):
            table = write_imputation(table, log, self.preprocessor.table_format, imputation)
        return table

    def _impute_columns(
        self,
        log: Events,
        table: pl.DataFrame,
        steps: Steps,
        event_indices: np.ndarray,
        interval: bool,
        is_requested: np.ndarray,
        is_added: np.ndarray,
    ) -> Iterator[Imputation]:
        """`event_indices` holds each row's index among the events of `steps`, or -1."""
        event_steps = pl.Series(steps.list_event_steps()).gather(pl.Series(event_indices).replace(-1, None))
        schema = self.schema
        is_requested_step = np.zeros(len(steps), bool)
        is_requested_step[event_steps.filter(is_requested).drop_nulls().to_numpy()] = True
        added_counts = np.bincount(event_steps.filter(is_added).drop_nulls().to_numpy(), minlength=len(steps))
        quantiles, category_indices = self._impute_steps(steps, is_requested_step, added_counts)
        for column in self.policy.list_imputed_columns():
            if column.role == Role.NUMBER:
                column_quantiles = quantiles[:, :, schema.number_names.index(column.name)]
                imputation = self.policy.impute_numbers(column, steps, column_quantiles, interval)
            else:
                indices = pl.Series(category_indices[:, schema.category_names.index(column.name)])
                categories = schema.vocabularies[column.name].categories.gather(indices.set(indices < 0, None))
                if self.copies_rare_categories:
                    cells = table[find_column(table, str(log.value) if column.is_variable else column.field)]
                    categories = self._copy_rare_categories(column, cells, steps, event_indices).fill_null(categories)
                text_format = self.preprocessor.table_format.category_formats[column.field]
                imputation = self.policy.impute_categories(column, steps, categories, text_format)
            yield imputation.gather_rows(event_steps)

    def _copy_rare_categories(
        self, column: Column, cells: pl.Series, steps: Steps, event_indices: np.ndarray
    ) -> pl.Series:
        """`find_persistent_categories` for the table's `cells` of this column."""
        index = self.schema.category_names.index(column.name)
        rare_code = self.schema.code_offsets[index]
        modes = find_bag_modes(steps.bags[:, index : index + 2], steps.codes, steps.weights)[:, 0]
        event_steps = steps.list_event_steps()
        is_rare_event = (steps.event_codes[:, index] == rare_code) & (modes[event_steps] == rare_code)
        rare_rows = np.flatnonzero(np.append(is_rare_event, False)[event_indices])
        categories = convert_text(cells[rare_rows], self.preprocessor.table_format.category_formats[column.field])
        rare_steps = event_steps[event_indices[rare_rows]]
        return find_persistent_categories(steps, modes >= 0, rare_steps, categories, self.network.causal)

    def _impute_steps(
        self, steps: Steps, is_requested: np.ndarray, added_counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Quantiles of shape (step, quantile, value), and each category's index in its vocabulary, if not negative."""
        schema = self.schema
        device = select_device(self.device)
        batch = create_local_batch(schema, self.local_scaler, steps, device)
        # A network of format 2 reads each step's event count, to which added rows must not contribute.
        event_counts = np.where(added_counts < steps.event_counts, steps.event_counts - added_counts, added_counts)
        batch = replace(batch, event_counts=to_tensor(event_counts, device))
        scaled, codes = impute_steps(
            self.network.to(device), schema, steps, batch, self.window, self.margin, is_requested
        )
        modes = steps.compute_modes()
        rare_codes = schema.code_offsets[:-1]
        codes = np.where(modes > rare_codes, modes, codes)
        return self._unscale_quantiles(steps, scaled), codes - rare_codes - 1

    def _unscale_quantiles(self, steps: Steps, scaled: np.ndarray) -> np.ndarray:
        """Where another event of the same step has the cell, its value is the best prediction, and is the median."""
        schema = self.schema
        scaler = self.local_scaler
        if scaler is None:
            observed = schema.scaler.transform(steps.values)[:, None]
            return schema.unscale_values(np.where(np.isnan(observed), scaled, scaled - scaled[:, 1:2] + observed))
        quantiles = np.empty(scaled.shape)
        for column in scaler.columns:
            index = column.value_index
            quantiles[..., index] = scaler.unscale_quantiles(
                column, steps, slice(None), scaled[..., index], known_values=steps.values[:, index]
            )
        return quantiles
