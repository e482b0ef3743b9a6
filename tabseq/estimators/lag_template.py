"""The parameter `features=` of `LagFeatures`: a fitted step whose features a new fit reuses."""

import copy
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tabseq.errors import InputError
from tabseq.estimators.loading import load
from tabseq.features.lag_layout import list_half_lives
from tabseq.io.durations import name_durations
from tabseq.io.list_arguments import is_list_like
from tabseq.sequences.preprocessor import Preprocessor

if TYPE_CHECKING:
    from tabseq.estimators.lag_features import LagFeatures


def copy_template(features: "LagFeatures | str | os.PathLike") -> "LagFeatures":
    """Later fits of the original don't change the copy. It holds neither a log nor an earlier `features`."""
    if is_list_like(features):
        raise InputError(
            f"features= is a {type(features).__name__}, but must be a fitted LagFeatures or its path. Column names "
            "don't hold the category codes, fill values and half-lives that define the features."
        )
    template: Any = load(features) if isinstance(features, str | os.PathLike) else copy.copy(features)
    if getattr(template, "spec_type", None) != "lag_features":
        raise InputError(f"features= must be a fitted LagFeatures or its path, but is a {type(template).__name__}.")
    if not template.__sklearn_is_fitted__():
        raise InputError("features= is a LagFeatures that is not fitted. Call its fit first.")
    logs = {name: log for history in template.histories_ for name, log in history.preprocessor.logs.items()}
    template.__dict__.update(events=logs.get("", logs), prefix=template.get_prefix(), features=None, _template=None)
    return template


def check_template(template: "LagFeatures", half_lives: object, width: int | None) -> None:
    """Refuse the parameters that would change the columns of `template`."""
    column_count = len(template.list_feature_names())
    if width is not None and width < column_count:
        raise InputError(f"width={width} contradicts features=, which has {column_count} columns. Leave width= out.")
    if half_lives is None:
        return
    lengths = name_durations(half_lives, template.get_first_history().schema.time_type, "half_lives").values()
    if sorted(lengths) != list_half_lives(template.join_lags().features)[:-1]:
        raise InputError(f"half_lives={half_lives!r} differs from those of features=. Leave half_lives= out.")


def freeze_vocabularies(preprocessor: Preprocessor) -> Preprocessor:
    """A category's code is the value of some features, so a new category must not get one."""
    schema = preprocessor.schema
    vocabularies = {name: replace(vocabulary, is_frozen=True) for name, vocabulary in schema.vocabularies.items()}
    return replace(preprocessor, schema=replace(schema, vocabularies=vocabularies))
