"""The full model for quantities."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import RegressorMixin

from tabseq.ensemble.estimator_losses import resolve_loss
from tabseq.errors import InputError
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.preprocess.labels import Labels


@dataclass(eq=False, repr=False, kw_only=True)
class SequenceRegressor(RegressorMixin, SequenceModel):
    __doc__ = SequenceModel.__doc__

    spec_type = "regressor"
    task = "regression"

    loss: str = "auto"
    quantile: float | None = None

    def apply_objective(self, labels: Labels) -> Labels:
        if self.class_weight is not None:
            raise InputError(f"class_weight={self.class_weight!r} is for classification. Pass sample_weight to fit.")
        loss = resolve_loss(self.loss, self.quantile, self.model)
        loss.check_labels(labels.y)
        return replace(labels, target=replace(labels.target, loss=loss))

    def convert_to_predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.target_.apply_link(scores[:, 0].astype(np.float64))
