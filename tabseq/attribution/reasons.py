"""Turns a batch's contributions into lines of the long table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tabseq.attribution.catalog import FeatureCatalog
from tabseq.attribution.features import Description, RowValues

INTERCEPT = "intercept"
INTERCEPT_DESCRIPTION = Description(None, "raw prediction for a typical row")
SCHEMA = pl.Schema(
    {
        "row_index": pl.Int64,
        "feature": pl.String,
        "value": pl.Float64,
        "contribution": pl.Float64,
        "description": pl.String,
        "output": pl.Int64,
    }
)


@dataclass(frozen=True)
class ReasonSelector:
    catalog: FeatureCatalog
    top_k: int | None
    groups_features: bool

    @cached_property
    def _feature_groups(self) -> np.ndarray:
        """Per feature, the index of the first one in its group."""
        first_indices: dict[object, int] = {}
        return np.array([first_indices.setdefault(f.group, index) for index, f in enumerate(self.catalog.features)])

    @cached_property
    def _feature_histories(self) -> np.ndarray:
        return np.array([-1 if f.history_index is None else f.history_index for f in self.catalog.features])

    def tabulate_reasons(self, contributions: np.ndarray, scores: np.ndarray, values: RowValues) -> pl.DataFrame:
        """From contributions of shape (row, output, feature). With `top_k`, a row gets only its highest output."""
        is_explained = np.ones(scores.shape, bool)
        if self.top_k is not None:
            is_explained = np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
        rows, outputs = np.nonzero(is_explained)
        contributions = contributions[rows, outputs]
        intercepts = scores[rows, outputs] - contributions.sum(1)
        if self.groups_features:
            self._merge_empty_histories(contributions, rows, values)
        lines = self._select_lines(contributions)

        records = []
        if self.top_k is None:
            for row, output, intercept in zip(rows.tolist(), outputs.tolist(), intercepts.tolist(), strict=True):
                records.append(_create_record(values, row, output, INTERCEPT, intercept, INTERCEPT_DESCRIPTION))
        for case, feature_index, contribution in lines.iter_rows():
            row = int(rows[case])
            feature = self.catalog.features[feature_index]
            description = feature.describe_row(values, row)
            records.append(_create_record(values, row, int(outputs[case]), feature.name, contribution, description))
        return pl.DataFrame(records, SCHEMA, orient="row")

    def _merge_empty_histories(self, contributions: np.ndarray, rows: np.ndarray, values: RowValues) -> None:
        """All features of an empty history state the same fact, so its event count gets their contributions."""
        for history_index, history in enumerate(self.catalog.histories):
            is_empty = values.mark_empty_rows(history_index)[rows]
            cells = np.ix_(is_empty, self._feature_histories == history_index)
            sums = contributions[cells].sum(1)
            contributions[cells] = 0
            contributions[is_empty, history.event_count] = sums

    def _select_lines(self, contributions: np.ndarray) -> pl.DataFrame:
        """The `case` (a row of `contributions`), `feature` and `contribution` of each line, the largest first."""
        cases, features = np.nonzero(contributions)
        lines = pl.DataFrame({"case": cases, "feature": features, "contribution": contributions[cases, features]})
        contribution = pl.col("contribution")
        if self.groups_features:
            # A group is named after the feature that contributes the most in the direction of their sum.
            main_feature = pl.col("feature").get((contribution * contribution.sum().sign()).arg_max())
            groups = lines.group_by("case", group=pl.Series(self._feature_groups[features]))
            lines = groups.agg(main_feature, contribution.sum()).drop("group")
        lines = lines.sort("case", -contribution.abs(), "feature")
        return lines if self.top_k is None else lines.filter(pl.int_range(pl.len()).over("case") < self.top_k)


def _create_record(
    values: RowValues, row: int, output: int, name: str, contribution: float, description: Description
) -> tuple[object, ...]:
    return int(values.rows.position[row]), name, description.value, contribution, description.text, output
