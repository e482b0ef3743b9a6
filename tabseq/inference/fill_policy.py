"""Decides which cells an imputer fills and with what, from the columns' domains and the user's rules."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from tabseq.inference.valid_values import constrain_quantiles
from tabseq.io.columns import Column
from tabseq.io.filling import Imputation
from tabseq.io.log_columns import DELAY_COLUMN
from tabseq.io.types import Role, TimeType
from tabseq.io.typing.text import TextFormat, convert_text
from tabseq.preprocess.domains import Domain, Observations, remove_rounding_errors
from tabseq.preprocess.imputation_rules import ImputationRule
from tabseq.preprocess.schema import Schema
from tabseq.sequences.observations import collect_observations, mark_histories, measure_distances
from tabseq.sequences.steps import Steps

DEFAULT_RULE = ImputationRule()


def list_fillable_columns(schema: Schema) -> list[Column]:
    """The log's own columns and variables, without the derived ones."""
    return [
        column
        for column in schema.columns
        if not column.is_code and column.field != DELAY_COLUMN and column.grid_cell is None
    ]


def fit_domains(schema: Schema, steps: Steps) -> dict[str, Domain]:
    return {
        column.name: Domain.fit(collect_observations(steps, schema, column), len(steps), column.role == Role.NUMBER)
        for column in list_fillable_columns(schema)
    }


@dataclass(frozen=True)
class FillPolicy:
    """An entity's result depends only on its own steps and, if `causal`, on none that is later."""

    schema: Schema
    domains: dict[str, Domain]  # by column name; empty in a model of format 2
    rules: dict[str, ImputationRule]  # from `resolve_rules`
    causal: bool
    adds_distances: bool = False

    def list_imputed_columns(self) -> list[Column]:
        """Those that had values in training, or have a `fill_value`."""
        schema = self.schema

        def is_imputed(column: Column) -> bool:
            if self.rules.get(column.name, DEFAULT_RULE).fill_value is not None:
                return True
            if column.role == Role.CATEGORY:
                return len(schema.vocabularies[column.name].categories) > 0
            return schema.observed_fractions[schema.number_names.index(column.name)] > 0

        return list(filter(is_imputed, list_fillable_columns(schema)))

    def list_unfilled_flags(self) -> list[str]:
        """The names of the presence flags for which no rule says how to fill them."""
        return [
            name
            for name, domain in self.domains.items()
            if domain.is_presence_flag and not _overrides_single_value(self.rules.get(name, DEFAULT_RULE))
        ]

    def impute_numbers(self, column: Column, steps: Steps, quantiles: np.ndarray, interval: bool) -> Imputation:
        """One value for each of `steps`, which are entire histories. `quantiles` has shape (step, 3)."""
        rule = self.rules.get(column.name, DEFAULT_RULE)
        observations = collect_observations(steps, self.schema, column)
        if rule.fill_value is None:
            domain = self.domains.get(column.name, Domain())
            arrays = constrain_quantiles(quantiles, steps, observations, domain, rule.bounds, self.causal)
        else:
            arrays = [np.full(len(steps), rule.fill_value, np.float64)] * 3
        low, values, high = map(pl.Series, arrays)
        return self._create_imputation(column, steps, observations, values, (low, high) if interval else None)

    def impute_categories(
        self, column: Column, steps: Steps, categories: pl.Series, text_format: TextFormat
    ) -> Imputation:
        """One category for each of `steps`, which are entire histories. `categories` holds the predictions."""
        fill_value = self.rules.get(column.name, DEFAULT_RULE).fill_value
        if fill_value is not None:
            # Without missing markers, so that "N/A" can be the category for a missing value.
            text = convert_text(pl.Series([fill_value]), TextFormat((), text_format.strips_zero_fraction, True))
            categories = text.new_from_index(0, len(steps))
        observations = collect_observations(steps, self.schema, column)
        return self._create_imputation(column, steps, observations, categories, None)

    def _create_imputation(
        self,
        column: Column,
        steps: Steps,
        observations: Observations,
        values: pl.Series,
        bounds: tuple[pl.Series, pl.Series] | None,
    ) -> Imputation:
        rule = self.rules.get(column.name, DEFAULT_RULE)
        is_fillable = self._mark_observed_histories(column, steps, observations)
        distance_series = None
        if rule.max_gap is not None or self.adds_distances:
            distances = measure_distances(steps, observations.step, self.causal)
            if rule.max_gap is not None:
                max_gap = cast(float, rule.max_gap)
                rounding_errors = np.spacing(np.abs(steps.time) + max_gap)  # 0.4 - 0.1 exceeds 0.3
                is_fillable &= distances <= max_gap + rounding_errors
            if self.adds_distances:
                distance_series = _convert_distances(distances, self.schema.time_type)
        values = pl.select(pl.when(pl.Series(is_fillable)).then(values)).to_series()
        return Imputation(column, values, bounds, distance_series, rule.fill_value)

    def _mark_observed_histories(self, column: Column, steps: Steps, observations: Observations) -> np.ndarray:
        """Per step, whether its entity has the observations that a filled value requires."""
        rule = self.rules.get(column.name, DEFAULT_RULE)
        domain = self.domains.get(column.name, Domain())
        is_single_valued = domain.only_value is not None and not _overrides_single_value(rule)
        if is_single_valued and domain.is_presence_flag:  # for an entity with another value, it is no flag
            is_other_value = remove_rounding_errors(observations.values, domain.decimals) != domain.only_value
            return mark_histories(steps, observations.step[is_other_value], self.causal)
        if is_single_valued or rule.require_observation:
            return mark_histories(steps, observations.step, self.causal)
        return np.ones(len(steps), bool)


def _overrides_single_value(rule: ImputationRule) -> bool:
    """Whether `rule` says where or with what to fill, which replaces the default for a column with one value."""
    return rule.fill_value is not None or rule.max_gap is not None or rule.require_observation


def _convert_distances(distances: np.ndarray, time_type: TimeType) -> pl.Series:
    series = pl.Series(np.where(np.isfinite(distances), distances, np.nan), nan_to_null=True)
    return series if time_type == TimeType.NUMBER else series.round().cast(pl.Int64).cast(pl.Duration("us"))
