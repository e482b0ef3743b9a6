"""Plots a report's tables. Each chart is an SVG in an `img` element, where no script can run."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tabseq.evaluation.backtest_result import Backtest
from tabseq.evaluation.period_fits import CONSTANT, LAG_TREES, MODEL
from tabseq.plotting.imputation import draw_imputed_series
from tabseq.plotting.style import BLUE, GREY, RED, render_data_url, use_chart_style

FIGURE_INCHES = (4.2, 2.7)
MAX_BAR_LABELS = 12
MAX_PERIOD_LABELS = 4
MAX_LABEL_LENGTH = 28
NARROW_RANGE_RATIO = 300  # a logarithmic axis that spans less has ticks between the powers of ten


def _render_as_data_url[**P](plot: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    """The decorated function is called without `axes`, and returns its chart as a data URL."""

    @wraps(plot)
    def render_chart(*args: P.args, **kwargs: P.kwargs) -> str:
        with use_chart_style():
            figure = Figure(figsize=FIGURE_INCHES, layout="constrained")
            plot(figure.subplots(), *args, **kwargs)
        return render_data_url(figure)

    return render_chart


def _use_decimal_labels(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


@_render_as_data_url
def plot_histogram(axes: Axes, table: pl.DataFrame, x_label: str) -> None:
    bin_widths = table["to"] - table["from"]
    axes.bar(table["from"], table["count"], bin_widths, align="edge", color=BLUE, edgecolor="white")
    axes.set(xscale="log", xlabel=x_label)
    lower_limit, upper_limit = axes.get_xlim()
    if upper_limit < NARROW_RANGE_RATIO * lower_limit:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    _use_decimal_labels(axes.xaxis)


@_render_as_data_url
def plot_loss_curves(axes: Axes, table: pl.DataFrame) -> None:
    for curve in table.partition_by("network"):
        step_thousands = curve["steps"] / 1000
        axes.plot(step_thousands, curve["training_loss"], color=GREY, linewidth=1.2)
        axes.plot(step_thousands, curve["held_out_loss"], color=BLUE, linewidth=1.2)
    axes.set(xlabel="thousands of steps read", ylabel="loss")
    axes.legend(["training", "validation"])


@_render_as_data_url
def plot_calibration(axes: Axes, table: pl.DataFrame) -> None:
    lowest_prediction = table["predicted"][0]
    axes.axline((lowest_prediction, lowest_prediction), slope=1, color=GREY, linewidth=1)
    axes.plot(table["predicted"], table["truth"], "o-", color=BLUE)
    axes.set(xlabel="predicted", ylabel="observed")


@_render_as_data_url
def plot_period_scores(axes: Axes, backtest: Backtest) -> None:
    lines = {MODEL: ("model", BLUE, "o-"), LAG_TREES: ("lag trees", RED, "s--"), CONSTANT: ("constant", GREY, ".:")}
    for name, (label, color, style) in lines.items():
        axes.plot(backtest.format_period_starts(), backtest.table[name].to_numpy(), style, color=color, label=label)
    axes.set(xlabel="period start", ylabel=backtest.metric, xmargin=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(MAX_PERIOD_LABELS, integer=True, min_n_ticks=1))
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


@_render_as_data_url
def plot_lifts(axes: Axes, table: pl.DataFrame) -> None:
    axes.bar(table["decile"], table["lift"], color=BLUE)
    axes.axhline(1, color=GREY, linewidth=1)
    axes.set(xlabel="decile, highest probability first", ylabel="times the base rate", xticks=table["decile"])


@_render_as_data_url
def plot_errors(axes: Axes, table: pl.DataFrame, x_label: str, metric: str) -> None:
    """A bar for each value of the table's first column."""
    axes.bar([f"{value:g}" for value in table.to_series()], table["error"], color=BLUE)
    axes.set(xlabel=x_label, ylabel=metric)
    axes.xaxis.set_major_locator(MaxNLocator(MAX_BAR_LABELS, integer=True))


@_render_as_data_url
def plot_ranking(axes: Axes, table: pl.DataFrame) -> None:
    """`table` has two columns, names and values, and is sorted by descending value."""
    names, values = table.head(MAX_BAR_LABELS).reverse()
    axes.barh(range(len(names)), values, color=BLUE, tick_label=[name[:MAX_LABEL_LENGTH] for name in names])
    axes.set(xlabel=values.name)


@_render_as_data_url
def plot_step_effects(axes: Axes, table: pl.DataFrame) -> None:
    colors = np.where(table["effect"] > 0, RED, BLUE)
    axes.bar(np.arange(-len(table), 0), table["effect"], color=colors)
    axes.set(xlabel="steps before the cutoff", ylabel="change in the prediction")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@_render_as_data_url
def plot_gates(axes: Axes, table: pl.DataFrame, gate: str, units: pl.Series) -> None:
    """A heat map with a row for each of `units`. `gate` is "update" or "reset"."""
    activations = table[[f"{gate}_{unit}" for unit in units]].to_numpy().T
    extent = (-len(table) - 0.5, -0.5, len(units), 0)
    image = axes.imshow(activations, "Blues", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none")
    axes.figure.colorbar(image)
    axes.set(xlabel="steps before the end", ylabel="units, slowest at the top", yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@_render_as_data_url
def plot_half_lives(axes: Axes, table: pl.DataFrame) -> None:
    colors = np.where(table["memory"] == "slow", BLUE, GREY)
    axes.bar(range(len(table)), table["half-life in steps"], width=1, color=colors)
    axes.set(yscale="log", xlabel="units, slowest first", ylabel="half-life in steps")
    _use_decimal_labels(axes.yaxis)


@_render_as_data_url
def plot_imputed_series(axes: Axes, table: pl.DataFrame) -> None:
    draw_imputed_series(axes, table)
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=0.8, handletextpad=0.2)
