"""Parses the command line. A command's module is imported only when it runs, so `--help` loads no NumPy."""

import importlib
import inspect
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tabseq.cli.command_options import COMMAND_OPTIONS
from tabseq.cli.option_groups import Options
from tabseq.errors import InputError, SparseLogWarning

SIGNAL_EXIT_CODE_OFFSET = 128  # the shell's convention
ALARM_EXIT_CODE = 3  # for a log that is sparse or has drifted; 1 is for errors, and 2 for invalid usage


def _is_given(context: typer.Context, name: str) -> bool:
    """Whether the user typed the option, even if with its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _build_signature(options_type: type[Options]) -> inspect.Signature:
    """The signature from which Typer reads a command's options. The command's own come first, then each group's."""
    fields = inspect.signature(options_type).parameters
    names = dict.fromkeys(name for group in options_type.__mro__ for name in inspect.get_annotations(group))
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    return inspect.Signature([context, *(fields[name] for name in names if name != "given")])


@contextmanager
def _exit_on_sparse_log(is_allowed: bool) -> Iterator[None]:
    """The warning becomes an exception, which discards a command's outputs as any other does."""
    with warnings.catch_warnings(action="always" if is_allowed else "error", category=SparseLogWarning):
        try:
            yield
        except SparseLogWarning as warning:
            typer.echo(f"tabseq: error: {warning} Nothing was written. To continue, add --allow-sparse-log.", err=True)
            raise typer.Exit(ALARM_EXIT_CODE) from None


def _register_command(app: typer.Typer, name: str, options_type: type[Options]) -> None:
    def invoke_command(context: typer.Context, **values: object) -> None:
        given = {option: value for option, value in values.items() if _is_given(context, option)}
        module = importlib.import_module(f"tabseq.cli.commands.{name}")
        with _exit_on_sparse_log(is_allowed=bool(values.get("allow_sparse_log"))):
            module.run_command(options_type(given=given, **values))

    invoke_command.__signature__ = _build_signature(options_type)  # type: ignore[attr-defined]
    app.command(name, help=options_type.__doc__)(invoke_command)


def _create_app() -> typer.Typer:
    app = typer.Typer(
        help="Turn logs of time-stamped events into features for table models.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, options_type in COMMAND_OPTIONS.items():
        _register_command(app, name, options_type)
    return app


app = _create_app()


def main() -> None:
    signal_exit_codes = []

    def exit_on_signal(signal_number: int, frame: object) -> None:
        exit_code = SIGNAL_EXIT_CODE_OFFSET + signal_number
        signal_exit_codes.append(exit_code)
        sys.exit(exit_code)  # unlike the default action, this removes temporary files

    signal.signal(signal.SIGTERM, exit_on_signal)
    warnings.formatwarning = lambda message, *_, **__: f"tabseq: warning: {message}\n"
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"tabseq: error: {error}")
    finally:
        if signal_exit_codes:  # DuckDB replaces a signal handler's exception with its own
            sys.exit(signal_exit_codes[0])
