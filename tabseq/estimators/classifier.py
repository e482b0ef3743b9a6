"""The full model for classes."""

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from tabseq.estimators.sequence_model import SequenceModel
from tabseq.io.frames import Frame
from tabseq.preprocess.class_weights import apply_class_weights
from tabseq.preprocess.labels import Labels


class SequenceClassifier(ClassifierMixin, SequenceModel):
    __doc__ = SequenceModel.__doc__

    spec_type = "classifier"
    task = "classification"

    def apply_objective(self, labels: Labels) -> Labels:
        return apply_class_weights(labels, self.class_weight)

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.target_.classes)

    def predict_proba(self, X: Frame) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        return self.convert_to_probabilities(self.compute_output(X))

    def convert_to_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From the blend's raw scores."""
        probabilities = self.target_.apply_link(scores.astype(np.float64))
        return np.hstack([1 - probabilities, probabilities]) if self.target_.output_count == 1 else probabilities

    def convert_to_predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[self.convert_to_probabilities(scores).argmax(1)]
