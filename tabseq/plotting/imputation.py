"""Plots one entity's observed and imputed values."""

import html
import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabseq.errors import InputError
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.plotting.style import BLUE, RED, render_data_url, use_chart_style

IMAGE_FORMATS = ("svg", "png", "pdf")
WIDTH_INCHES = 8
PANEL_INCHES = 1.5
MARGIN_INCHES = 0.8  # for the title, the legend and the time axis
DOTS_PER_INCH = 150


def draw_imputed_series(axes: Axes, series: pl.DataFrame) -> None:
    """`series` has the columns `time`, `value`, `filled`, `low` and `high`."""
    times = series["time"]
    if times.dtype == pl.Duration:
        times = times.dt.total_seconds(fractional=True)
    elif times.dtype == pl.Datetime:  # Matplotlib would show UTC
        times = times.dt.replace_time_zone(None)
    series = series.with_columns(times)
    observed = series.filter(~pl.col("filled"))
    imputed = series.filter("filled")
    imputed_times = imputed["time"].to_numpy()
    axes.vlines(imputed_times, imputed["low"], imputed["high"], color=RED, alpha=0.3, label="80% interval")
    axes.plot(observed["time"].to_numpy(), observed["value"], ".", color=BLUE, label="observed")
    axes.plot(imputed_times, imputed["value"], ".", color=RED, label="imputed")


def infer_image_format(path: str | os.PathLike) -> str:
    image_format = Path(path).suffix.lower().removeprefix(".")
    if image_format not in IMAGE_FORMATS:
        raise InputError(f"Can't tell what to write to {os.fspath(path)!r}. End its name in .svg, .png or .pdf.")
    return image_format


class ImputationPlot:
    """A panel for each column, which a notebook displays.

    Attributes:
        table: The plotted data: `column`, `time`, `value`, `filled`, `low` and `high`.
        figure: The Matplotlib figure.
    """

    def __init__(self, table: pl.DataFrame, title: str, time_name: str, source_paths: Sequence[str]) -> None:
        self.table = table
        self._title = title
        self._source_paths = source_paths
        all_series = table.partition_by("column")
        with use_chart_style():
            height = MARGIN_INCHES + PANEL_INCHES * len(all_series)
            self.figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
            self.figure.suptitle(title)
            panels = self.figure.subplots(len(all_series), sharex=True, squeeze=False)[:, 0]
            for axes, series in zip(panels, all_series, strict=True):
                draw_imputed_series(axes, series)
                axes.set_title(series["column"][0], loc="left", fontsize="medium", fontweight="bold")
            self.figure.legend(*panels[0].get_legend_handles_labels(), ncols=3, loc="outside lower center")
            panels[-1].set_xlabel(f"{time_name} (seconds)" if table["time"].dtype == pl.Duration else time_name)

    def save(self, path: str | os.PathLike) -> None:
        """Write an SVG, PNG or PDF file, by the suffix of `path`."""
        image_format = infer_image_format(path)
        check_output_path(path, self._source_paths)
        with replace_atomically(path) as temporary_path:
            self.write_image(temporary_path, image_format)

    def write_image(self, path: Path, image_format: str) -> None:
        """`save` without its checks, for a temporary `path`."""
        with use_chart_style():
            self.figure.savefig(path, format=image_format, dpi=DOTS_PER_INCH)

    def _repr_html_(self) -> str:
        return f'<img alt="{html.escape(self._title)}" src="{render_data_url(self.figure)}">'

    def __repr__(self) -> str:
        names = ", ".join(self.table["column"].unique(maintain_order=True))
        return f"A plot of {names} for {self._title}. Write it with save(path)."
