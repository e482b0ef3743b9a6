"""What drives a model's predictions, and the reasons and the step effects of one row."""

from collections.abc import Sequence

import narwhals as nw
import numpy as np
import polars as pl

from tabseq.attribution.descriptions import describe_steps
from tabseq.attribution.features import Feature
from tabseq.attribution.step_effects import StepEffects
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.io.frames import Frame, wrap_frame
from tabseq.io.times import convert_to_time_type
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.schema import Schema
from tabseq.sequences.rows import Rows

MAX_EXPLAINED_ROWS = 300
MAX_EXPLAINED_OUTPUTS = 1500  # of all rows together, which bounds the work for many classes
DRIVER_COUNT = 6
REASON_COUNT = 6
EXAMPLE_FRACTION = 0.1  # of the rows; a driver's example is typical of those that it moves the most
DRIVER_SCHEMA = {"driver": pl.String, "importance": pl.Float64, "raises": pl.String, "lowers": pl.String}


def tabulate_importances(model: SequenceModel) -> pl.DataFrame:
    columns = {"source": model.feature_importance_names_.tolist(), "importance": model.feature_importances_}
    return pl.DataFrame(columns).filter(pl.col("importance") > 0).sort("importance", descending=True)


def summarize_explanations(
    model: SequenceModel, X: Frame, rows: Rows, shown_row: int, shown_output: int
) -> dict[str, pl.DataFrame]:
    """From the explanations of a sample of `rows`, and of one output of the row at the index `shown_row`."""
    target = model.target_
    sample_size = min(MAX_EXPLAINED_ROWS, MAX_EXPLAINED_OUTPUTS // target.output_count)
    indices = np.union1d(sample_indices(len(rows), sample_size), shown_row)
    explanations = model.explain_predictions(wrap_frame(X, "X")[rows.position[indices]].to_native())
    lines = pl.DataFrame(nw.from_native(explanations).to_arrow())
    features = _tabulate_features(model.list_explained_features())
    lines = lines.join(features, on="feature", maintain_order="left")  # this drops the intercepts
    shown_lines = lines.filter(row_index=np.searchsorted(indices, shown_row))
    if target.classes is not None and target.output_count > 1:
        shown_lines = shown_lines.filter(pl.col("class") == target.classes[shown_output])
    return {
        "drivers": _tabulate_drivers(lines, len(indices)),
        "shap": _tabulate_sources(lines, len(indices) * target.output_count),
        "reasons": shown_lines.select("feature", "value", "contribution", "description").head(REASON_COUNT),
    }


def _tabulate_features(features: Sequence[Feature]) -> pl.DataFrame:
    group_indices = {group: index for index, group in enumerate(dict.fromkeys(item.group for item in features))}
    records = [(item.name, item.source, group_indices[item.group], item.phrase) for item in features]
    table = pl.DataFrame(records, ["feature", "source", "group", "phrase"], orient="row")
    return table.unique("feature", keep="first", maintain_order=True)


def _tabulate_sources(lines: pl.DataFrame, output_count: int) -> pl.DataFrame:
    """The mean size of each source's contribution to the `output_count` outputs of all rows."""
    lines = lines.with_columns(pl.col("source").str.strip_prefix("history of "))  # this table has bare column names
    output_keys = [name for name in ("row_index", "class") if name in lines.columns]
    sums = lines.group_by("source", *output_keys, maintain_order=True).agg(pl.sum("contribution"))
    size = pl.col("contribution").abs().sum() / output_count
    return sums.group_by("source").agg(size.alias("mean |SHAP|")).sort("mean |SHAP|", "source", descending=True)


def _tabulate_drivers(lines: pl.DataFrame, row_count: int) -> pl.DataFrame:
    """The groups of near copies that contribute the most. With `class`, each is described for its main class."""
    lines = lines.with_columns(size=pl.col("contribution").abs())
    example_count = max(1, round(EXAMPLE_FRACTION * row_count))
    groups = sorted(lines.partition_by("group"), key=lambda group: -group["size"].sum())
    records = []
    classes = []
    for group in groups[:DRIVER_COUNT]:
        importance = float(group["size"].sum()) / float(lines["size"].sum())
        class_lines = group
        if "class" in lines.columns:
            classes.append(_find_main_value(group, "class"))
            class_lines = group.filter(pl.col("class") == classes[-1])
        phrase = str(_find_main_value(class_lines, "phrase"))
        examples = [_find_example(class_lines, phrase, sign, example_count) for sign in (1, -1)]
        records.append((phrase, importance, *examples))
    table = pl.DataFrame(records, DRIVER_SCHEMA, orient="row")
    return table.insert_column(2, pl.Series("class", classes)) if classes else table


def _find_main_value(lines: pl.DataFrame, column: str) -> object:
    """The value of `column` whose lines contribute the most."""
    return lines.group_by(column).agg(pl.sum("size")).sort("size", column)[column][-1]


def _find_example(lines: pl.DataFrame, phrase: str, sign: int, example_count: int) -> str | None:
    """A typical description of the largest contributions of this `sign`, without `phrase` if it starts with that."""
    largest = lines.filter(pl.col("contribution") * sign > 0).sort("size", descending=True, maintain_order=True)
    largest = largest.head(example_count)
    if largest.is_empty():
        return None
    if phrase in largest["phrase"]:
        largest = largest.filter(phrase=phrase)
    frequency = pl.len().over("description")
    descriptions = largest.filter(frequency == frequency.max())["description"]
    return descriptions[len(descriptions) // 2].removeprefix(f"{phrase}: ")


def tabulate_step_effects(schema: Schema, step_effects: StepEffects) -> pl.DataFrame:
    columns = {
        "time": convert_to_time_type(step_effects.steps.time, schema.time_type),
        "event": pl.Series(describe_steps(schema, step_effects.steps), dtype=pl.String),
        "effect": step_effects.effects,
    }
    return pl.DataFrame(columns)
