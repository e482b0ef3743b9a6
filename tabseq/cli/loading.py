"""Opens the model of `--load`. Every option given with it is applied, agrees with the fit, or is refused."""

from collections.abc import Sequence
from pathlib import Path

from tabseq.cli.input_rows import InputRows
from tabseq.cli.inputs import (
    create_events,
    get_cutoff,
    get_fitted_logs,
    read_entity_rows,
    read_rows_file,
)
from tabseq.cli.log_description import locate_errors
from tabseq.cli.log_options import describe_logs
from tabseq.cli.models import create_model
from tabseq.cli.option_groups import LogOptions, Options, RowOptions, TableOptions, TrainingOptions, format_option
from tabseq.errors import InputError
from tabseq.estimators.base import Estimator
from tabseq.estimators.loading import load
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.io.durations import parse_duration
from tabseq.io.events import Events, Logs, get_named_logs, require_single_log
from tabseq.io.names import match_name
from tabseq.io.times import select_events_before
from tabseq.io.types import Role
from tabseq.sequences.cutoffs import unwrap_cutoff

FIT_ONLY_OPTIONS = (
    *("pretrained", "set", "width", "checkpoint", "max_seconds", "class_weight", "model_params"),
    *("transformer", "windows", "features", "half_lives"),
)
# These are accepted only with the saved value.
FITTED_PARAMETERS = ("causal", "horizon", "task", "split", "loss", "quantile", "model", "random_state")
RUNTIME_PARAMETERS = ("device", "ray_workers")  # these say how a model runs, not what it computes
RAY_FOR_TRAINING_ONLY = ("AnomalyDetector", "Forecaster")  # by name, as importing these classes would load torch


def make_conflict_error(name: str, value: object, fitted_value: object, *, is_option: bool = True) -> InputError:
    """`name` is that of an option, or else of a key in a TOML file."""
    subject = format_option(name) if is_option else f"The key {name!r}"
    return InputError(
        f"{subject} is {value!r}, but the model of --load was fitted with {fitted_value!r}. "
        "Leave it out, or fit a new model without --load."
    )


def load_model[Model: Estimator](
    path: Path,
    options: Options,
    model_types: Sequence[type[Model]],
    *,
    accepts_label: bool = False,
    type_name: str = "",
) -> Model:
    fit_only_options = FIT_ONLY_OPTIONS if accepts_label else (*FIT_ONLY_OPTIONS, "label")
    options.refuse_given(fit_only_options, "is for fitting a model, and --load applies a saved one. Leave one out.")
    model = load(path)
    if not any(isinstance(model, model_type) for model_type in model_types):
        expected_name = type_name or model_types[0].__name__
        raise InputError(f"--load {str(path)!r} holds a {type(model).__name__}, not a {expected_name}.")
    _check_fitted_parameters(options, model)
    _apply_runtime_options(options, model)
    return model


def _check_fitted_parameters(options: Options, model: Estimator) -> None:
    for name in FITTED_PARAMETERS:
        if name not in options.given:
            continue
        given_value = options.given[name]
        fitted_value = getattr(model, name, None)
        if name == "horizon":
            is_equal = parse_duration(str(given_value), name) == parse_duration(fitted_value, name)
        elif name == "loss" and fitted_value == "auto":
            is_equal = given_value in ("auto", "squared")  # a saved model has a built-in booster
        else:
            is_equal = given_value == fitted_value
        if not is_equal:
            raise make_conflict_error(name, given_value, fitted_value)


def _apply_runtime_options(options: Options, model: Estimator) -> None:
    class_name = type(model).__name__
    if getattr(model, "network", None) is None:
        options.refuse_given(["device"], f"does not apply to this {class_name}, which has no network. Leave it out.")
    if class_name in RAY_FOR_TRAINING_ONLY:
        options.refuse_given(["ray_workers"], f"does not apply to a saved {class_name}. Leave it out.")
    model.set_params(**{name: options.given[name] for name in RUNTIME_PARAMETERS if name in options.given})
    if isinstance(options, TrainingOptions) and hasattr(model, "verbose"):
        model.set_params(verbose=not options.quiet)


def load_logs(options: LogOptions, model: Estimator) -> Logs:
    """The logs of the command line, to be read as the model's fitted logs were."""
    fitted = get_fitted_logs(model)
    logs = {}
    for name, description in describe_logs(options, fitted).items():
        events = description.create_events(fitted.logs[name])
        with locate_errors(description.location):
            _check_fitted_columns(options, events, fitted.logs[name], model)
            logs[name] = get_named_logs(model.resolve_events({name: events} if name else events))[name]
    return logs.get("", logs)


def _check_fitted_columns(options: LogOptions, events: Events, fitted_events: Events, model: Estimator) -> None:
    """Refuse the differences that `resolve_events` accepts, but that would have no effect."""
    if not all(match_name(name, fitted_events.text) for name in events.text):
        raise make_conflict_error("text", list(events.text), list(fitted_events.text), is_option=bool(options.text))
    if events.lookups.keys() != fitted_events.lookups.keys():
        name = "lookup" if options.lookup else "lookups"
        columns = [column for column in events.lookups if column not in fitted_events.lookups]
        raise make_conflict_error(name, columns, list(fitted_events.lookups), is_option=bool(options.lookup))
    number_columns = [
        name
        for preprocessor in model.create_reader().preprocessors
        for name, role in preprocessor.static_roles.items()
        if role == Role.NUMBER
    ]
    if any(match_name(name, number_columns) for name in events.categorical if name not in fitted_events.categorical):
        raise make_conflict_error(
            "categorical",
            list(events.categorical),
            list(fitted_events.categorical),
            is_option=bool(options.categorical),
        )


def load_events(options: LogOptions, model: Estimator) -> Events:
    """`load_logs` for a model that takes one log."""
    return require_single_log(load_logs(options, model))


def load_rows(options: RowOptions, model: RowEstimator) -> InputRows:
    """Set the model's logs and cutoff, and return the table of --rows, or else one row for each entity."""
    events = load_logs(options, model)
    cutoff = get_cutoff(options)
    if cutoff is not None:
        model.cutoff = cutoff
    fitted = model.create_reader().preprocessors
    if options.rows:
        rows, events = read_rows_file(options.rows, events, unwrap_cutoff(model.cutoff), fitted=fitted)
    else:
        rows = read_entity_rows(events, fitted)
    model.events = events
    return rows


def load_or_fit_model[Model: Estimator](
    options: TableOptions, model_type: type[Model], *, cutoff: str | None = None, **arguments: object
) -> tuple[Model, Events]:
    """A model of an entire log, loaded or else fitted on the events before `cutoff`, and the log to apply it to."""
    if options.load:
        model = load_model(options.load, options, [model_type])
        return model, load_events(options, model)
    events = create_events(options)
    training_events = events if cutoff is None else select_events_before(events, cutoff)
    return create_model(options, model_type, **arguments).fit(training_events), events
