"""The constructor arguments that the classifier and the regressor share. `SequenceModel` documents them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from sklearn.base import BaseEstimator

from tabseq.estimators.pretrained import Pretrained
from tabseq.estimators.training_run import RandomState
from tabseq.io.durations import Duration
from tabseq.io.events import Logs
from tabseq.preprocess.class_weights import ClassWeight
from tabseq.sequences.cutoffs import Cutoff
from tabseq.settings import Network, Training


@dataclass(eq=False, repr=False)
class ModelParameters:
    """scikit-learn needs every argument in each class's own signature, which a subclass's dataclass generates."""

    events: Logs
    _: KW_ONLY
    cutoff: Cutoff = None
    pretrained: Pretrained | None = None
    model: str | BaseEstimator = "lightgbm"
    model_params: Mapping[str, object] | None = None
    class_weight: ClassWeight = None
    half_lives: Sequence[Duration] | Duration | None = None
    width: int | None = None
    split: str = "auto"
    horizon: Duration | None = None
    network: Network | None = Network()
    training: Training = Training()
    random_state: RandomState = None
    device: str | None = None
    max_seconds: float | None = None
    checkpoint: str | os.PathLike | None = None
    ray_workers: int | None = None
    verbose: bool = True
