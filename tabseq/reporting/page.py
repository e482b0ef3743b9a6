"""Renders a report's tables as one HTML page. The template escapes every name and value."""

from dataclasses import dataclass, field

import jinja2
import markupsafe
import polars as pl

from tabseq.evaluation.backtest_result import Backtest
from tabseq.reporting import charts
from tabseq.reporting.summaries.log import select_history

MAX_CELL_LENGTH = 200


@dataclass
class Captions:
    """The text that a page needs besides its tables."""

    title: str
    time_units: dict[str, str]  # of the table "gaps", by the name of each history
    entity_id: str = ""  # of the entity whose history is shown
    key_name: str = ""  # X's columns that hold that id
    error_metric: str = ""  # of the error tables
    verdict: str = ""  # of the comparison, or why there is none
    scores: list[str] = field(default_factory=list)  # the table "scores", as sentences
    backtest_facts: dict[str, str] = field(default_factory=dict)  # its headline figures, by caption
    backtest_absence: str = ""  # why there is no backtest
    lift: str = ""  # this and the next are the tables of these names, as sentences
    calibration: str = ""
    prediction: str = ""  # of the shown row
    target: str = ""  # what a prediction is, if that needs saying


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"
    return str(value)[:MAX_CELL_LENGTH]


def render_page(
    tables: dict[str, pl.DataFrame], warnings: list[str], captions: Captions, backtest: Backtest | None
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabseq.reporting", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_cell"] = _format_cell
    return environment.get_template("page.html").render(
        tables={name: table for name, table in tables.items() if len(table)},
        empty_table_names=[name for name, table in tables.items() if not len(table)],
        warnings=warnings,
        captions=captions,
        backtest=backtest,
        charts=charts,
        select_history=select_history,
        pl=pl,
    )


def wrap_in_iframe(html: str) -> str:
    """For a notebook, whose own styles must not mix with the page's."""
    return f'<iframe sandbox style="width: 100%; height: 80vh; border: 0" srcdoc="{markupsafe.escape(html)}"></iframe>'
