"""The result of `report`."""

import os
from dataclasses import dataclass, field

from tabseq.evaluation.backtest_result import Backtest
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.reporting.page import Captions, render_page, wrap_in_iframe
from tabseq.reporting.summaries.comparison import ReportTables


@dataclass
class Report:
    """One self-contained HTML page, which a notebook also displays. `tables` holds its data, by name."""

    tables: ReportTables
    captions: Captions
    source_paths: list[str]  # which `save` must not overwrite
    warnings: list[str] = field(default_factory=list)
    backtest: Backtest | None = None  # the one that the page opens with

    @property
    def html(self) -> str:
        return render_page(self.tables, self.warnings, self.captions, self.backtest)

    def save(self, path: str | os.PathLike) -> None:
        check_output_path(path, self.source_paths)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.html)

    def __repr__(self) -> str:
        summary = f"A report with the tables {', '.join(self.tables)}. Write it with save(path)."
        verdicts = [self.backtest.verdict] if self.backtest else []
        return "\n".join([summary, *verdicts, *self.captions.scores, *self.warnings])
