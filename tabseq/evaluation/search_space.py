"""The settings that `tune` searches. Their names and ranges are recorded in study files."""

from typing import TYPE_CHECKING

from tabseq.settings import CELLS, Network, Training

if TYPE_CHECKING:
    from optuna import Trial

type TunedSettings = dict[str, str | int | float]

ARCHITECTURE_SETTINGS = ("cell", "units", "layers")  # a pretrained encoder fixes these
NETWORK_SETTINGS = (*ARCHITECTURE_SETTINGS, "dropout")
TRAINING_SETTINGS = ("window", "learning_rate")


def suggest_settings(trial: "Trial", has_grid: bool, is_pretrained: bool) -> TunedSettings:
    architecture = {} if is_pretrained else _suggest_architecture(trial, has_grid)
    return architecture | {
        "dropout": trial.suggest_float("dropout", 0, 0.5, step=0.05),
        "window": trial.suggest_int("window", 32, 1024, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 0.001, 0.03, log=True),
    }


def _suggest_architecture(trial: "Trial", has_grid: bool) -> TunedSettings:
    """The convolutional cell is a candidate only if the log has a grid."""
    return {
        "cell": trial.suggest_categorical("cell", [cell for cell in CELLS if has_grid or cell != "conv-gru"]),
        "units": trial.suggest_int("units", 16, 192, step=16),
        "layers": trial.suggest_int("layers", 1, 3),
    }


def extract_settings(network: Network, training: Training) -> TunedSettings:
    network_values = {name: getattr(network, name) for name in NETWORK_SETTINGS}
    training_values = {name: getattr(training, name) for name in TRAINING_SETTINGS}
    return network_values | training_values


def apply_settings(settings: TunedSettings, network: Network, training: Training) -> tuple[Network, Training]:
    network_values = {name: settings[name] for name in NETWORK_SETTINGS if name in settings}
    training_values = {name: settings[name] for name in TRAINING_SETTINGS}
    return network.replace_values(**network_values), training.replace_values(**training_values)
