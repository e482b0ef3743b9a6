"""The options that several commands share. A field's annotation declares its option to Typer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
from typer.models import OptionInfo

from tabseq.errors import InputError

MAX_SEED = 2**31 - 1

HalfLivesOption = Annotated[
    list[str] | None, Option(help="A half-life of the lag features, such as 7d. Repeatable.", metavar="DURATION")
]


def declare_column_option(help_text: str) -> OptionInfo:
    return Option(help=help_text, metavar="COLUMN")


def declare_assignment_option(help_text: str, value_name: str) -> OptionInfo:
    return Option(help=f"{help_text} Repeatable.", metavar=f"COLUMN={value_name}")


def declare_file_option(help_text: str) -> OptionInfo:
    return Option(help=help_text, metavar="FILE")


def format_option(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    given: Mapping[str, object]  # the options on the command line, also those that equal their default

    def refuse_given(self, names: Sequence[str], reason: str) -> None:
        """Refuse the first of these options that was given. `reason` completes the sentence that starts with it."""
        for name in names:
            if name in self.given:
                raise InputError(f"{format_option(name)} {reason}")


@dataclass(frozen=True, kw_only=True)
class LogOptions(Options):
    """The arguments of `Events`, by the same names, except for `lookup`."""

    source: Annotated[
        str, Argument(metavar="EVENTS", help="The log's file, directory or glob, or a .toml file that describes logs.")
    ]
    entity: Annotated[
        list[str] | None, declare_column_option("The entity that each event belongs to. Repeat it for a composite key.")
    ] = None
    time: Annotated[str | None, declare_column_option("When each event happened.")] = None
    categorical: Annotated[
        list[str] | None, declare_column_option("Read as categories, whatever its type. Repeatable.")
    ] = None
    text: Annotated[list[str] | None, declare_column_option("Read character by character. Repeatable.")] = None
    grid: Annotated[str | None, declare_column_option("Holds a grid of numbers in each event.")] = None
    ignore: Annotated[list[str] | None, declare_column_option("Leave out of the log. Repeatable.")] = None
    variable: Annotated[str | None, declare_column_option("In a long log, what each row measures.")] = None
    value: Annotated[str | None, declare_column_option("In a long log, the measurement.")] = None
    known_at: Annotated[str | None, Option(help="When an event became known: a column, or a delay such as 2d.")] = None
    order: Annotated[str | None, declare_column_option("Splits the events of one time into steps.")] = None
    drop_null_keys: Annotated[bool, Option("--drop-null-keys", help="Skip events with a null entity or time.")] = False
    lookup: Annotated[
        list[str] | None, declare_assignment_option("Join a table that has this column as its unique key.", "FILE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class MultiLogOptions(LogOptions):
    """The options of a command that takes several logs."""

    log: Annotated[
        list[str] | None,
        Option(help="The source of another log of a saved model. Repeatable.", metavar="NAME=FILE"),
    ] = None
    allow_sparse_log: Annotated[
        bool, Option("--allow-sparse-log", help="Only warn of a stale or thinned log, instead of exiting with 3.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    random_state: Annotated[int, Option(help="The seed.", min=0, max=MAX_SEED)] = 0
    device: Annotated[str | None, Option(help="cpu or cuda; by default, the GPU if there is one.")] = None
    max_seconds: Annotated[float | None, Option(help="A time budget for training.", min=0)] = None
    set: Annotated[list[str] | None, Option(help="A setting, such as units=128. Repeatable.", metavar="NAME=VALUE")] = (
        None
    )
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False


@dataclass(frozen=True, kw_only=True)
class FitOptions(LogOptions, TrainingOptions):
    """The options of a command that can fit a model on a log."""


@dataclass(frozen=True, kw_only=True)
class TableOptions(FitOptions):
    """The options of a command that writes a table."""

    output: Annotated[Path, Option("--output", "-o", help="The .parquet or .csv file to write.")]
    save: Annotated[Path | None, Option(help="Save the fitted model here.")] = None
    load: Annotated[Path | None, Option(help="Apply this saved model instead of fitting one.")] = None
    checkpoint: Annotated[Path | None, Option(help="Save checkpoints in this directory, and resume from them.")] = None
    ray_workers: Annotated[int | None, Option(help="Use this many workers of the running Ray cluster.", min=1)] = None


@dataclass(frozen=True, kw_only=True)
class RowOptions(FitOptions, MultiLogOptions):
    """The options of a command on rows with labels. Each command declares `rows` and `label`, required or not."""

    rows: str | None
    label: str | None
    cutoff: Annotated[str | None, Option(help="A column of --rows, or one time. Rows see only earlier events.")] = None
    full_history: Annotated[
        bool, Option("--full-history", help="Let rows see all events, although --rows has a time column.")
    ] = False
    pretrained: Annotated[Path | None, declare_file_option("Start from this encoder, which encode --save wrote.")] = (
        None
    )
    horizon: Annotated[str | None, Option(help="How far labels look ahead, such as 30d.")] = None
    task: Annotated[str, Option(help="auto, classification or regression.")] = "auto"
    split: Annotated[str, Option(help="Validate on other entities or on later rows: entity, time or auto.")] = "auto"


@dataclass(frozen=True, kw_only=True)
class ObjectiveOptions(RowOptions):
    """The options of a command that trains the networks of a classifier or a regressor."""

    loss: Annotated[str, Option(help="For regression: squared, absolute, poisson, tweedie or quantile.")] = "auto"
    quantile: Annotated[float | None, Option(help="The one to predict with --loss quantile, such as 0.9.")] = None
    class_weight: Annotated[
        list[str] | None, Option(help="balanced, or one class's weight. Repeatable.", metavar="LABEL=WEIGHT")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ObjectiveOptions):
    """The options of a command that can fit the full model."""

    model: Annotated[str, Option(help="lightgbm or xgboost.")] = "lightgbm"
    half_lives: HalfLivesOption = None
    model_params: Annotated[
        list[str] | None, Option(help="A parameter of --model, such as max_depth=4. Repeatable.", metavar="NAME=VALUE")
    ] = None
