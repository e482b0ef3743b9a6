"""The comparison of a model's settings with simpler models."""

from collections.abc import Callable
from functools import partial

import polars as pl
from numpy.typing import ArrayLike

from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation.comparison import Comparison, compare
from tabseq.io.frames import Frame

OMITTED_PARAMETERS = ("events", "random_state", "checkpoint", "ray_workers", "verbose")
ENCODER_OUTPUT_PARAMETERS = ("prefix", "width")


class ReportTables(dict[str, pl.DataFrame]):
    """A report's tables by name. A comparison that was not requested is run when its table is first read."""

    run_comparison: Callable[[], Comparison] | None = None

    def __missing__(self, name: str) -> pl.DataFrame:
        if name != "comparison" or self.run_comparison is None:
            raise KeyError(name)
        self[name] = tabulate_comparison(self.run_comparison())
        return self[name]


def prepare_comparison(model: SequenceEncoder | SequenceModel, X: Frame, y: ArrayLike) -> Callable[[], Comparison]:
    """A call of `compare` with the model's current parameters and one seed."""
    omitted_names = OMITTED_PARAMETERS + (ENCODER_OUTPUT_PARAMETERS if isinstance(model, SequenceEncoder) else ())
    parameters = {name: value for name, value in model.get_params(deep=False).items() if name not in omitted_names}
    parameters["task"] = model.task
    return partial(compare, model.events, X, y, seeds=1, **parameters)


def tabulate_comparison(comparison: Comparison) -> pl.DataFrame:
    """Without the spread over seeds if there is none, as with one seed."""
    table = comparison.table.rename({"score": comparison.metric, "spread": "± seeds"})
    return table if table["± seeds"].sum() else table.drop("± seeds")
