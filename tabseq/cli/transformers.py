"""Creates the unfitted transformer of `encode` from the options."""

from tabseq.cli.command_options import EncodeOptions
from tabseq.cli.inputs import get_cutoff
from tabseq.cli.models import create_row_model
from tabseq.errors import InputError
from tabseq.estimators.lag_features import LagFeatures
from tabseq.estimators.loading import import_estimator
from tabseq.estimators.transformer import FeatureTransformer
from tabseq.estimators.window_features import WindowFeatures
from tabseq.io.events import Logs

_NETWORK_OPTIONS = ("pretrained", "set", "horizon", "split", "random_state", "device", "max_seconds", "checkpoint")
_REFUSED_OPTIONS = {
    "encoder": ("windows", "features", "half_lives"),
    "lags": (*_NETWORK_OPTIONS, "windows"),
    "windows": (*_NETWORK_OPTIONS, "half_lives", "width", "label", "task"),
}


def check_transformer_options(options: EncodeOptions) -> None:
    name = options.transformer
    if name not in _REFUSED_OPTIONS:
        raise InputError(f"--transformer {name!r} must be one of {', '.join(_REFUSED_OPTIONS)}.")
    options.refuse_given(_REFUSED_OPTIONS[name], f"does not apply to --transformer {name}. Change one of them.")
    if name == "lags" and len(options.features or []) > 1:
        raise InputError(f"--transformer lags takes one saved file as --features, but got {options.features}.")


def create_transformer(options: EncodeOptions, events: Logs) -> FeatureTransformer:
    if options.transformer == "encoder":
        encoder_type = import_estimator("encoder")  # loads torch
        return create_row_model(options, encoder_type, events, task=options.task, width=options.width)
    cutoff = get_cutoff(options)
    if options.transformer == "windows":
        transformer = WindowFeatures(events, cutoff=cutoff, features=options.features, ray_workers=options.ray_workers)
        return transformer.set_params(windows=options.windows or transformer.windows)
    return LagFeatures(
        events,
        cutoff=cutoff,
        half_lives=options.half_lives,
        features=options.get_template_path(),
        width=options.width,
        task=options.task,
        ray_workers=options.ray_workers,
    )
