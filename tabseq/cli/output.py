"""Writes a command's table and its model."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tabseq.cli.command_options import EncodeOptions
from tabseq.cli.input_rows import InputRows
from tabseq.cli.log_options import list_log_paths
from tabseq.cli.option_groups import LogOptions, TableOptions, TrainingOptions
from tabseq.estimators.base import Estimator
from tabseq.io.files import check_output_path, replace_atomically
from tabseq.io.table_writing import infer_output_format, write_tables
from tabseq.validation.scores import ValidationScores

INPUT_FILE_OPTIONS = ("rows", "times", "future", "load", "pretrained")


class CommandResult(NamedTuple):
    model: Estimator
    tables: Iterable[pl.DataFrame]  # consecutive parts of the output
    rows: InputRows | None = None  # if the tables start with its columns


def write_result[CommandOptions: TableOptions](
    options: CommandOptions, compute_result: Callable[[CommandOptions], CommandResult]
) -> None:
    """Check the output paths before any work is done. Then write both the table and the model, or neither."""
    input_paths = list_input_paths(options)
    infer_output_format(options.output)  # refuses other formats
    check_output_path(options.output, [*input_paths, options.save])
    if options.save:
        check_output_path(options.save, input_paths)
    with (
        replace_atomically(options.output) as table_path,
        replace_atomically(options.save) if options.save else nullcontext() as model_path,
    ):
        result = compute_result(options)
        row_count, column_count = write_output(result, table_path, options.output)
        if model_path:
            result.model.save(model_path)
    if not options.quiet:
        print_table_size(row_count, column_count, options.output)


def list_input_paths(options: LogOptions) -> list[str | Path | None]:
    template_path = options.get_template_path() if isinstance(options, EncodeOptions) else None
    return [*list_log_paths(options), template_path, *(getattr(options, name, None) for name in INPUT_FILE_OPTIONS)]


def print_table_size(row_count: int, column_count: int, path: Path) -> None:
    print(f"Wrote {row_count:,} rows and {column_count:,} columns to {path}.")


def print_validation_score(options: TrainingOptions, scores: ValidationScores | None) -> None:
    """After a fit. There are no `scores` without labels."""
    if options.quiet or not scores or not scores["row_count"]:
        return
    print(
        f"The validation {scores['metric']} is {scores['model']:.4g} on {scores['row_count']:,} rows split by "
        f"{scores['split']}; the constant baseline's is {scores['constant']:.4g}."
    )


def write_output(result: CommandResult, temporary_path: Path, path: Path) -> tuple[int, int]:
    fingerprint = result.model.compute_fingerprint()
    if result.rows is None:
        return write_tables(result.tables, temporary_path, path, model_fingerprint=fingerprint)
    cutoff_format = result.model.get_first_history().preprocessor.row_format.time_formats.get("cutoff")
    tables = result.rows.restore_cells(result.tables, path, cutoff_format)
    return write_tables(tables, temporary_path, path, result.rows.pandas_source, model_fingerprint=fingerprint)
