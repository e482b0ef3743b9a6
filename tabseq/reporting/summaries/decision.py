"""The headline figures of a backtest, and the lift and the calibration as sentences."""

import polars as pl

from tabseq.evaluation.backtest_result import Backtest, format_number
from tabseq.evaluation.period_fits import CONSTANT, LAG_TREES, MODEL
from tabseq.validation.metrics import AUROC


def list_backtest_facts(backtest: Backtest) -> dict[str, str]:
    """Values by their captions. Those that are undefined are left out."""
    overall = backtest.overall
    facts = {}
    if overall[MODEL] is not None:
        direction = "higher" if backtest.metric == AUROC else "lower"
        model, lag_trees, constant = (format_number(overall[name], "#.3g") for name in (MODEL, LAG_TREES, CONSTANT))
        facts[f"{backtest.metric} ({direction} is better); lag trees {lag_trees}, constant {constant}"] = model
    if backtest.gain is not None and backtest.interval and not backtest.is_lag_trees:
        lower, upper = backtest.interval
        facts[f"gain over lag trees; 95% interval {lower:+.1%} to {upper:+.1%}"] = f"{backtest.gain:+.1%}"
    if backtest.lift is not None:
        facts["lift in the top 10% of the rows"] = f"{backtest.lift['lift'][0]:.1f}\N{MULTIPLICATION SIGN}"
    if backtest.base_class is not None:
        facts["calibration error, in percentage points"] = f"{100 * (overall['calibration_error'] or 0):.1f}"
    return facts


def describe_lift(lift: pl.DataFrame, classes: pl.Series) -> str:
    subject = f"class {classes[1]!r}" if len(classes) == 2 else "a class, on average"
    top_decile = lift.row(0, named=True)
    return (
        f"The 10% of the rows with the highest probability hold {top_decile['recall']:.0%} of the rows of {subject}. "
        f"That is {top_decile['lift']:.1f} times as many as a random 10% holds."
    )


def describe_calibration(calibration: pl.DataFrame, classes: pl.Series | None) -> str:
    """From the highest bin, on which decisions tend to be made."""
    number_format = ".3g" if classes is None else ".0%"
    predicted, observed = (format_number(calibration[name][-1], number_format) for name in ("predicted", "truth"))
    return (
        f"Where the predictions are highest, they average {predicted}, and {observed} was observed. "
        "Points on the diagonal are predictions that can be taken at face value."
    )
