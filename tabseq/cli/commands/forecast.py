"""`tabseq forecast`."""

from tabseq.cli.command_options import ForecastOptions
from tabseq.cli.loading import load_or_fit_model, make_conflict_error
from tabseq.cli.output import CommandResult, write_result
from tabseq.errors import InputError
from tabseq.estimators.forecaster import Forecaster
from tabseq.io.names import match_name


def run_command(options: ForecastOptions) -> None:
    if not options.load and not options.column:
        raise InputError(f"--column is needed: name a column of {options.source!r} to forecast.")
    if options.known and not options.future:
        raise InputError(f"--known needs --future: a file with the future values of {options.known}.")
    write_result(options, _forecast_steps)


def _forecast_steps(options: ForecastOptions) -> CommandResult:
    forecaster, events = load_or_fit_model(
        options,
        Forecaster,
        cutoff=options.cutoff,
        columns=options.column,
        steps=options.steps,
        known=options.known or (),
    )
    if options.load:
        _apply_forecast_options(options, forecaster)
    return CommandResult(forecaster, [forecaster.predict(events, cutoff=options.cutoff, future=options.future)])


def _apply_forecast_options(options: ForecastOptions, forecaster: Forecaster) -> None:
    _check_fitted_columns("column", options.column, forecaster.targets_)
    _check_fitted_columns("known", options.known, forecaster.known_)
    if "steps" in options.given:
        if options.steps > forecaster.steps:  # the network was never trained on longer lead times
            raise make_conflict_error("steps", options.steps, forecaster.steps)
        forecaster.set_params(steps=options.steps)


def _check_fitted_columns(option: str, columns: list[str] | None, fitted_columns: list[str]) -> None:
    if columns and {match_name(column, fitted_columns) for column in columns} != set(fitted_columns):
        raise make_conflict_error(option, columns, fitted_columns)
