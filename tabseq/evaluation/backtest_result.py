"""The result of `run_backtest`, and its text for a terminal or a notebook."""

import datetime as dt
import html
from dataclasses import dataclass

import polars as pl

from tabseq.evaluation.gain import describe_gain
from tabseq.evaluation.period_fits import CONSTANT, LAG_TREES, MODEL

MISSING_CELL = "-"


@dataclass(frozen=True, eq=False)
class Backtest:
    """Scores of refitted models on the last periods. Printing it gives the table and the verdict."""

    table: pl.DataFrame  # a row for each period
    predictions: pl.DataFrame  # a row for each scored row of X
    overall: dict[str, float | None]  # by column of `table`, its mean over the periods
    calibration: pl.DataFrame  # a row for each decile of the prediction
    lift: pl.DataFrame | None  # a row for each decile; None unless some period has several classes
    metric: str  # of the columns model, lag_trees and constant
    base_class: object  # the class whose rate is the base rate; None for a regressor
    gap: str  # between a fit's last cutoff and its period's start, at least
    is_gap_estimated: bool  # whether the model has no `horizon`
    is_lag_trees: bool  # whether the model is its own baseline
    gain: float | None  # the fraction of the lag-feature trees' error that the model removes; None without a score
    interval: tuple[float, float] | None  # the gain's 95% interval, from a paired bootstrap
    beats_constant: bool  # whether the model has significantly less error than the constant baseline

    @property
    def verdict(self) -> str:
        if self.gain is None or self.interval is None:
            return f"No period has rows of both classes, so the {self.metric} is undefined. Add rows."
        outcome = "beats" if self.beats_constant else "doesn't beat"
        constant_verdict = f"The model {outcome} the constant baseline by more than sampling error."
        if self.is_lag_trees:
            return f"{constant_verdict} It has no network, and so is the same as the lag-feature trees."
        lower, upper = self.interval
        gain_verdict = f"The model {describe_gain(self.gain, self.interval)}"
        if lower <= 0 <= upper:
            gain_verdict += " That difference is within sampling error."
        return gain_verdict if self.beats_constant else f"{constant_verdict} {gain_verdict}"

    def describe_periods(self) -> str:
        periods = "the last period" if len(self.table) == 1 else f"each of the last {len(self.table)} periods"
        gap_source = "estimated, as the model has no horizon=" if self.is_gap_estimated else "its horizon"
        return (
            f"The model was refitted before {periods}, with a gap of {self.gap} ({gap_source}), and scored on "
            f"{len(self.predictions):,} rows."
        )

    def describe_columns(self) -> str:
        description = f"The columns model, lag trees and constant hold the {self.metric}."
        if self.base_class is None:
            return description
        return f"{description} The base rate is that of class {self.base_class!r}."

    def format_table(self) -> pl.DataFrame:
        """`table` as text with short headers, followed by a row for all periods."""
        is_regression = self.base_class is None
        rate_format = "#.4g" if is_regression else ".1%"
        formats = {
            "base_rate": ("mean label" if is_regression else "base rate", rate_format),
            "mean_prediction": ("predicted", rate_format),
            MODEL: ("model", "#.4g"),
            LAG_TREES: ("lag trees", "#.4g"),
            CONSTANT: ("constant", "#.4g"),
            "average_precision": ("avg precision", ".3f"),
            "calibration_error": ("calibration error", ".3f"),
            "top_decile_lift": ("top 10% lift", ".2f"),
        }
        row_counts = [*self.table["row_count"], len(self.predictions)]
        columns = {
            "period start": [*self.format_period_starts(), "all"],
            "rows": [f"{count:,}" for count in row_counts],
        }
        for name, mean in self.overall.items():
            header, number_format = formats[name]
            columns[header] = [format_number(value, number_format) for value in [*self.table[name], mean]]
        return pl.DataFrame(columns)

    def format_period_starts(self) -> list[str]:
        """Timestamps are shortened to dates if those differ."""
        starts = self.table["period_start"].to_list()
        dates = [start.date() if isinstance(start, dt.datetime) else start for start in starts]
        return [str(start) for start in (dates if len(set(dates)) == len(dates) else starts)]

    def __repr__(self) -> str:
        columns = [[column.name, *column] for column in self.format_table()]
        padded_columns = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(cells) for cells in zip(*padded_columns, strict=True)]
        return "\n".join([self.describe_periods(), self.describe_columns(), "", *lines, "", self.verdict])

    def _repr_html_(self) -> str:
        def join_elements(tag: str, texts: list[str] | tuple[str, ...]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        table = self.format_table()
        rows = [join_elements("th", table.columns), *(join_elements("td", cells) for cells in table.rows())]
        introduction = join_elements("p", [self.describe_periods(), self.describe_columns()])
        return f"{introduction}<table><tr>{'</tr><tr>'.join(rows)}</tr></table>{join_elements('p', [self.verdict])}"


def format_number(value: float | None, number_format: str) -> str:
    if value is None:
        return MISSING_CELL
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else format(value, number_format)
