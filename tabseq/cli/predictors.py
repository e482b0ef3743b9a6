"""Creates a classifier or a regressor from the options."""

import polars as pl

from tabseq.cli.assignments import parse_assignments
from tabseq.cli.models import create_row_model, parse_setting_value
from tabseq.cli.option_groups import ModelOptions, ObjectiveOptions
from tabseq.cli.output import print_validation_score
from tabseq.estimators.model_choice import read_task_labels, select_constructor
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.io.events import Logs
from tabseq.preprocess.class_weights import ClassWeight


def create_predictor(options: ObjectiveOptions, events: Logs, y: pl.Series) -> SequenceModel:
    """A classifier or a regressor, as the options or else the labels say."""
    class_weight = _parse_class_weight(options.class_weight, y)
    labels = read_task_labels(y, len(y), options.task, options.loss, options.quantile, class_weight)
    constructor = select_constructor(labels, options.loss, options.quantile)
    model = create_row_model(options, constructor, events, class_weight=class_weight)
    if isinstance(options, ModelOptions):
        model_params = _parse_model_params(options.model_params)
        model.set_params(model=options.model, model_params=model_params, half_lives=options.half_lives)
    return model


def fit_predictor(options: ModelOptions, events: Logs, X: pl.DataFrame, y: pl.Series) -> SequenceModel:
    model = create_predictor(options, events, y).fit(X, y)
    print_validation_score(options, model.validation_scores_)
    return model


def _parse_model_params(assignments: list[str] | None) -> dict[str, object] | None:
    if not assignments:
        return None
    params = parse_assignments("model_params", assignments, "NAME=VALUE")
    return {name.replace("-", "_"): parse_setting_value(text) for name, text in params.items()}


def _parse_class_weight(assignments: list[str] | None, y: pl.Series) -> ClassWeight:
    if not assignments:
        return None
    if assignments == ["balanced"]:
        return "balanced"
    weights = parse_assignments("class_weight", assignments, "either balanced or LABEL=WEIGHT")
    has_text_labels = not y.dtype.is_numeric() and y.dtype != pl.Boolean
    return {
        label if has_text_labels else parse_setting_value(label): parse_setting_value(text)
        for label, text in weights.items()
    }
