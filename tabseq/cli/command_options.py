"""The options of each command. A class's docstring is its command's help text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from tabseq.cli.option_groups import (
    HalfLivesOption,
    LogOptions,
    ModelOptions,
    MultiLogOptions,
    ObjectiveOptions,
    Options,
    RowOptions,
    TableOptions,
    declare_assignment_option,
    declare_column_option,
    declare_file_option,
)

RowsOption = Annotated[str | None, declare_file_option("The table to work on: entity, cutoff and other columns.")]
LabelOption = Annotated[str | None, declare_column_option("The column of --rows to predict.")]
PeriodCountOption = Annotated[int, Option(help="How many of the last periods the backtest scores.", min=1)]
AggregationsOption = Annotated[
    list[str] | None, declare_assignment_option("How a bin combines it: mean, last, sum, min or max.", "NAME")
]


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    """Show how LightGBM scores with and without the history, on a synthetic log."""


@dataclass(frozen=True, kw_only=True)
class RowsOptions(MultiLogOptions):
    """Write the table for --rows: each entity at each cutoff, and with --label its label."""

    output: Annotated[Path, Option("--output", "-o", help="The .parquet or .csv file to write.")]
    label: Annotated[
        str | None, Option(help="An SQL aggregate of the events in the horizon, such as 'count(*) = 0'.", metavar="SQL")
    ] = None
    horizon: Annotated[str | None, Option(help="How far labels look ahead, such as 30d.")] = None
    frequency: Annotated[str | None, Option(help="The time between cutoffs; by default, --horizon.")] = None
    cutoff: Annotated[
        list[str] | None, Option(help="A cutoff, in place of --frequency. Repeatable.", metavar="TIME")
    ] = None
    activity_window: Annotated[str | None, Option(help="Only entities with an event this recent get a row.")] = None
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False


@dataclass(frozen=True, kw_only=True)
class EncodeOptions(RowOptions, TableOptions):
    """Write a summary of each entity's history or, with --rows, add one to each row."""

    rows: RowsOption = None
    label: LabelOption = None
    width: Annotated[int | None, Option(help="Add only this many columns, the most useful first.", min=1)] = None
    transformer: Annotated[str, Option(help="encoder, lags (LagFeatures) or windows (WindowFeatures).")] = "encoder"
    windows: Annotated[list[str] | None, Option(help="A window, such as 30d. Repeatable.", metavar="DURATION")] = None
    half_lives: HalfLivesOption = None
    features: Annotated[
        list[str] | None,
        Option(help="For windows, one such as 'sum(amount) where kind=refund'; repeatable. For lags, a file to reuse."),
    ] = None

    def get_template_path(self) -> str | None:
        """The saved `LagFeatures` whose features are reused."""
        return self.features[0] if self.features and self.transformer == "lags" else None


@dataclass(frozen=True, kw_only=True)
class PredictOptions(ModelOptions, TableOptions):
    """Fit the full model, or apply a saved one, and write each row's prediction."""

    rows: RowsOption = None
    label: LabelOption = None
    reasons: Annotated[int, Option(help="Add this many reasons to each prediction.", min=0)] = 0


@dataclass(frozen=True, kw_only=True)
class StreamOptions(MultiLogOptions):
    """Apply new events to a saved state, and write features or predictions without reading the history again."""

    load: Annotated[Path, Option(help="The saved model.")]
    state: Annotated[Path, Option(help="The state file. If there is none yet, EVENTS must be the entire log.")]
    output: Annotated[Path, Option("--output", "-o", help="The .parquet or .csv file to write.")]
    rows: Annotated[str | None, declare_file_option("The table to score; by default, every known entity.")] = None
    cutoff: Annotated[str | None, Option(help="A column of --rows, or one time. Rows see only earlier events.")] = None
    idle: Annotated[str | None, Option(help="Clear a history after this long without an event, such as 90d.")] = None
    device: Annotated[str | None, Option(help="cpu or cuda; by default, the GPU if there is one.")] = None
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False


@dataclass(frozen=True, kw_only=True)
class TuneOptions(ObjectiveOptions):
    """Search the network's settings on training rows, and print the best."""

    rows: RowsOption
    label: LabelOption
    trials: Annotated[int, Option(help="The total number of trials.", min=1)] = 30
    study: Annotated[Path | None, Option(help="Record the trials in this file, and resume from it.")] = None


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ModelOptions):
    """Write one HTML page on a log and, with --label or --load, on a model of it."""

    output: Annotated[Path, Option("--output", "-o", help="The .html file to write.")]
    rows: RowsOption = None
    label: LabelOption = None
    load: Annotated[Path | None, Option(help="Describe this saved model instead of fitting one.")] = None
    save: Annotated[Path | None, Option(help="Save the model that is fitted on --rows here.")] = None
    show: Annotated[str | None, Option(help="The entity whose history is shown.", metavar="ID")] = None
    comparison: Annotated[bool, Option(help="Also fit new models on --rows, as tabseq compare does.")] = False
    backtest: Annotated[
        bool | None, Option(help="Open with a backtest, and print it. By default, if --rows has training rows.")
    ] = None
    period_count: PeriodCountOption = 4


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ModelOptions):
    """Find out whether the network beats lag-feature trees on your own log."""

    rows: RowsOption
    label: LabelOption
    split: Annotated[str, Option(help="Hold rows out by entity or by time, or auto.")] = "auto"
    seeds: Annotated[int, Option(help="How often each model is fitted.", min=1)] = 3


@dataclass(frozen=True, kw_only=True)
class BacktestOptions(ModelOptions):
    """Refit the full model before each of the last periods, and print its scores beside two baselines'."""

    rows: RowsOption
    label: LabelOption
    period_count: PeriodCountOption = 4
    load: Annotated[Path | None, Option(help="Refit with this saved model's settings.")] = None
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write each scored row to this .parquet or .csv file.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ResampleOptions(LogOptions):
    """Write a table with one row for each entity and time bin."""

    output: Annotated[Path, Option("--output", "-o", help="The .parquet or .csv file to write.")]
    frequency: Annotated[str, Option(help="The length of a bin, such as 1h.")]
    aggregations: AggregationsOption = None
    start: Annotated[str | None, Option(help="Give every entity the bins that end after this time.")] = None
    end: Annotated[str | None, Option(help="Give every entity the bins that end by this time.")] = None
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False


@dataclass(frozen=True, kw_only=True)
class ImputeOptions(TableOptions):
    """Write the log with its gaps filled or, with --frequency, a regular table of it."""

    causal: Annotated[bool, Option("--causal", help="Impute from earlier events only.")] = False
    interval: Annotated[bool, Option("--interval", help="Add an 80% interval for each imputed number.")] = False
    times: Annotated[str | None, declare_file_option("Entities and times at which to make rows.")] = None
    every: Annotated[str | None, Option(help="Add rows on a regular grid, such as 1h, and aggregate nothing.")] = None
    frequency: Annotated[str | None, Option(help="Aggregate the log into bins of this length, such as 1h.")] = None
    aggregations: AggregationsOption = None
    start: Annotated[str | None, Option(help="Write the rows from this time on, or the bins that end after it.")] = None
    end: Annotated[str | None, Option(help="Write the rows before this time, or the bins that end by it.")] = None
    bounds: Annotated[list[str] | None, declare_assignment_option("Fill within this range.", "LOWER,UPPER")] = None
    max_gap: Annotated[
        list[str] | None, declare_assignment_option("Fill only this near to an observation.", "DURATION")
    ] = None
    fill_value: Annotated[list[str] | None, declare_assignment_option("Fill with this constant.", "VALUE")] = None
    require_observation: Annotated[
        list[str] | None, declare_column_option("Fill only for entities that have a value of it. Repeatable.")
    ] = None
    distance: Annotated[
        bool, Option("--distance", help="Add each filled cell's distance to the nearest observation.")
    ] = False
    plot: Annotated[Path | None, Option(help="Plot the entity of --show in this .svg, .png or .pdf file.")] = None
    show: Annotated[str | None, Option(help="The entity to plot.", metavar="ID")] = None
    column: Annotated[list[str] | None, declare_column_option("A column to plot. Repeatable.")] = None


@dataclass(frozen=True, kw_only=True)
class AnomaliesOptions(TableOptions):
    """Write the log with each event's surprise, its cause and an alarm flag."""

    false_alarm_rate: Annotated[
        float | None, Option(help="The fraction of normal events to flag; 0.01 by default.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(TableOptions):
    """Write each entity's next steps."""

    column: Annotated[list[str] | None, declare_column_option("A column to forecast. Repeatable.")] = None
    steps: Annotated[int, Option(help="How many steps ahead.", min=1)] = 24
    known: Annotated[list[str] | None, declare_column_option("A column that is known in advance. Repeatable.")] = None
    future: Annotated[str | None, declare_file_option("The future times, with the --known columns.")] = None
    cutoff: Annotated[str | None, Option(help="Fit on, and forecast from, the events before this time.")] = None


@dataclass(frozen=True, kw_only=True)
class DriftOptions(MultiLogOptions):
    """Compare a log with the one that a model was fitted on. Exits with 3 if it has drifted."""

    load: Annotated[Path, Option(help="The saved model, which holds its training log's profile.")]
    json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """Write an encoder's step as an ONNX graph, with its state as inputs and outputs."""

    load: Annotated[Path, Option(help="The saved encoder.")]
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")]
    history: Annotated[str | None, Option(help="The history whose step is written, if there are several.")] = None


# By command name, which is also the name of its module in `tabseq.cli.commands`.
COMMAND_OPTIONS: dict[str, type[Options]] = {
    "demo": DemoOptions,
    "rows": RowsOptions,
    "encode": EncodeOptions,
    "predict": PredictOptions,
    "stream": StreamOptions,
    "tune": TuneOptions,
    "report": ReportOptions,
    "compare": CompareOptions,
    "backtest": BacktestOptions,
    "resample": ResampleOptions,
    "impute": ImputeOptions,
    "anomalies": AnomaliesOptions,
    "forecast": ForecastOptions,
    "drift": DriftOptions,
    "export": ExportOptions,
}
