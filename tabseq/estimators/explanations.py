"""The explanations of the classifier and the regressor."""

import numbers
from dataclasses import replace

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from tabseq.attribution.blend import BlendAttributor
from tabseq.attribution.explanation import Explainer
from tabseq.attribution.features import Feature
from tabseq.attribution.inputs import ObservedLagRecurrence
from tabseq.attribution.occlusion import OcclusionRecurrence
from tabseq.attribution.reasons import ReasonSelector
from tabseq.attribution.training_sample import TrainingSample, TrainingSummary, sample_inputs
from tabseq.ensemble.ensemble import Ensemble
from tabseq.ensemble.recurrence import EnsembleRecurrence
from tabseq.ensemble.table import CUTOFF_SOURCE
from tabseq.ensemble.vector_probe import VectorProbe
from tabseq.errors import InputError
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.features.bags import BagModel
from tabseq.forking import make_fork_safe
from tabseq.inference.networks import NetworkRecurrence
from tabseq.io.frames import Frame, wrap_frame
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.cutoffs import unwrap_cutoff
from tabseq.sequences.recurrence import CombinedRecurrence, Recurrence
from tabseq.sequences.training_data import TrainingData
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.runner import select_device


class ExplanationMixin(RowEstimator[SelfSupervisedEncoder | None]):
    device: str | None
    target_: Target
    fold_ensemble_: FoldEnsemble | None
    probe_: VectorProbe | None
    bag_model_: BagModel | None
    ensemble_: Ensemble
    _training_sample: TrainingSample

    def create_recurrence(self) -> EnsembleRecurrence:
        raise NotImplementedError

    @make_fork_safe
    def explain_predictions(self, X: Frame, top_k: int | None = None, *, group_features: bool = True) -> Frame:
        """Each row's reasons, the largest first, as a long table of X's type.

        Its columns are `row_index` (the position in X), `feature`, `value`, `contribution` and `description`. With more
        than two classes, it also has `class`. A contribution is in units of the raw prediction: a logit, the predicted
        value, or its logarithm with the Poisson and Tweedie losses.

        Args:
            top_k: How many reasons each row gets, for its predicted class if there are more than two. With None, it
                gets all, after an "intercept" with which they sum to its raw prediction.
            group_features: Whether near copies, such as one count at several half-lives, are one reason. That has the
                sum of their contributions, and the name, value and description of the largest.
        """
        check_is_fitted(self)
        is_integer = isinstance(top_k, numbers.Integral) and not isinstance(top_k, bool)
        if top_k is not None and not (is_integer and top_k >= 1):
            raise InputError(f"top_k={top_k!r} must be None, or an integer of 1 or more.")
        frame = wrap_frame(X, "X")
        attributor = self._create_attributor()
        selector = ReasonSelector(attributor.catalog, top_k, group_features)
        explainer = Explainer(attributor, selector, self._training_sample.summarize_rows(attributor))
        model_recurrences = [self.create_recurrence().features, *self.create_related_recurrences()]
        first, *related = [
            CombinedRecurrence([recurrence, occlusion, ObservedLagRecurrence(history.get_lags())])
            for recurrence, occlusion, history in zip(
                model_recurrences, self._create_occlusions(), self.histories_, strict=True
            )
        ]
        reader = self.create_reader()
        reader.check_volumes(self.events, X, self.cutoff)  # `read_dataset` would check only the related histories
        dataset = replace(reader, volume_guards=()).read_dataset(self.events, frame.to_native(), self.cutoff, related)
        table = explainer.explain_dataset(dataset, first)
        return nw.from_arrow(table.to_arrow(), backend=frame.implementation).to_native()

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each of `feature_importance_names_`, its share of the mean absolute contributions on training rows."""
        importances = np.array(list(self._list_importances().values()))
        return importances / (importances.sum() or 1)

    @property
    def feature_importance_names_(self) -> np.ndarray:
        """`feature_names_in_`, and then the logs' columns, such as "history of amount"."""
        return np.array(list(self._list_importances()), object)

    def list_explained_features(self) -> list[Feature]:
        """Those that `explain_predictions` may name, with the source, the group and the phrase of each."""
        return self._create_attributor().catalog.features

    def _list_importances(self) -> dict[str, float]:
        check_is_fitted(self)  # NotFittedError is an AttributeError, as `hasattr` requires
        summary = self._summarize_training_rows()
        if summary is None:
            raise AttributeError("A model of format 2 has no feature_importances_. Fit it again.")
        cutoff = unwrap_cutoff(self.cutoff)
        source_names = {CUTOFF_SOURCE: cutoff} if isinstance(cutoff, str) and cutoff in self.columns_ else {}
        importances = {source_names.get(source, source): value for source, value in summary.importances.items()}
        return dict.fromkeys(self.columns_, 0.0) | importances

    def _summarize_training_rows(self) -> TrainingSummary | None:
        return self._training_sample.summarize_rows(self._create_attributor())

    def _create_attributor(self) -> BlendAttributor:
        return BlendAttributor(
            preprocessors=[history.preprocessor for history in self.histories_],
            lags=self.join_lags(),
            target=self.target_,
            ensemble=self.ensemble_,
            fold_ensemble=self.fold_ensemble_,
            probe=self.probe_,
            bag_model=self.bag_model_,
            device=select_device(self.device),
            runner=self.create_recurrence().runner,
        )

    def _create_occlusions(self) -> list[Recurrence]:
        """For each history. They give no block if no network reads it."""
        device = select_device(self.device)
        recurrences: list[Recurrence] = []
        for index, history in enumerate(self.histories_):
            networks = NetworkRecurrence(history.schema, history.network, self.fold_ensemble_, None, device, index)
            has_networks = bool(networks.block_widths)
            recurrences.append(
                OcclusionRecurrence(networks, history.schema) if has_networks else CombinedRecurrence([])
            )
        return recurrences

    def _sample_training_rows(self, data: TrainingData, blocks: Blocks) -> None:
        """The last stage of a fit. `blocks` has the ensemble's inputs for `data.rows`."""
        inputs = sample_inputs(self._create_attributor(), data, blocks, self._create_occlusions())
        self._training_sample = TrainingSample(inputs)

    def _write_training_record(self) -> Spec:
        return super()._write_training_record() | {"attribution": to_optional_spec(self._summarize_training_rows())}

    def _read_training_record(self, spec: Spec) -> None:
        super()._read_training_record(spec)
        summary = spec["attribution"] and TrainingSummary.from_spec(spec["attribution"])
        self._training_sample = TrainingSample(None, summary)
