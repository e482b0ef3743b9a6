"""The base of the classifier and the regressor: lag features, the networks, table models, and their blend."""

from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from tabseq.ensemble.bag_member import fit_bags
from tabseq.ensemble.ensemble import Ensemble
from tabseq.ensemble.fitting import EnsembleData, fit_ensemble
from tabseq.ensemble.learners import create_learners
from tabseq.ensemble.member import Learner
from tabseq.ensemble.recurrence import EnsembleRecurrence
from tabseq.ensemble.vector_probe import ProbeRecurrence, VectorProbe
from tabseq.errors import InputError
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.explanations import ExplanationMixin
from tabseq.estimators.fold_training import FoldTrainer
from tabseq.estimators.history import FittedHistory
from tabseq.estimators.model_parameters import ModelParameters
from tabseq.estimators.pretrained import PretrainableEstimator
from tabseq.estimators.probe_training import join_vectors, train_probe
from tabseq.estimators.training_run import LossHistory, TrainingRun, loss_history_from_spec, loss_history_to_spec
from tabseq.features.bags import BagModel
from tabseq.features.joined_defaults import plan_lags
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lags import LagRecurrence
from tabseq.inference.networks import NetworkRecurrence
from tabseq.io.frames import Frame, wrap_frame
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.parallel import TaskRunner
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import BAG_SCORES, MODEL_SCORES, NETWORK_SCORES, PROBE_SCORES, VECTOR, Blocks
from tabseq.sequences.labelled_rows import LabelledSubset
from tabseq.sequences.recurrence import CombinedRecurrence, Recurrence, compute_row_outputs
from tabseq.sequences.training_data import TrainingData
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.growth import grow_encoders
from tabseq.training.runner import create_task_runner, select_device
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.scores import ValidationScores

NETWORK_BUDGET_FRACTION = 0.6  # of max_seconds
PRETRAINING_BUDGET_FRACTION = 0.3  # of max_seconds; it is part of the networks' fraction
PRETRAINING_PARAMETERS = (
    "cutoff",
    "pretrained",
    "network",
    "training",
    "random_state",
    "device",
    "checkpoint",
    "ray_workers",
    "verbose",
)


def create_member_runner() -> TaskRunner:
    """Table models run on the CPU, one to a core. A user's `model=` may itself use PyTorch."""
    return create_task_runner(torch.device("cpu"))


class SequenceModel(ModelParameters, ExplanationMixin, PretrainableEstimator[SelfSupervisedEncoder | None]):
    """Predicts each row's label from its entity's history and its other columns.

    Each fold gets its own network and table models. A training row is predicted by those that were not trained on it,
    and a new row by all of them.

    Args:
        events: The log, or a dict of logs by name.
        cutoff: A column of X, or one time for all rows. A row sees the events known strictly before its cutoff. With
            None, it sees its full history; a fit with labels refuses None if X has a time column.
            `tabseq.FULL_HISTORY` states that every event may be read, although X has a time column.
        pretrained: A fitted `SequenceEncoder`, or its path. The networks start from its weights, and a linear model on
            its vector joins the blend. It is never modified.
        model: "lightgbm", "xgboost", or a scikit-learn estimator.
        model_params: Parameters for "lightgbm" or "xgboost", by the library's names. They replace tabseq's defaults.
        class_weight: For the classifier: "balanced", or a dict of weights by label. It multiplies `sample_weight`.
        half_lives: Those of the lag features, such as ["7d", "30d"]. By default, they are chosen from the events.
        width: The most columns that a scikit-learn estimator gets: the networks' scores, and then the most useful.
        split: What validation imitates: "entity" for new entities, "time" for later cutoffs, or "auto" for later
            cutoffs where they span several periods.
        horizon: How far labels look ahead. A split by time drops the training rows this close to held-out ones.
        network: The networks' architecture, or None for table models on lag features alone.
        training: How the networks are trained.
        random_state: The seed.
        device: "cpu" or "cuda"; by default, the GPU if there is one.
        max_seconds: A time budget for training.
        checkpoint: A directory in which training is saved periodically. The same fit resumes from there.
        ray_workers: Train the networks, and predict, on this many workers of the running Ray cluster.
        verbose: Whether to print which split was chosen and, in a terminal, to show progress.
        loss: For the regressor: "squared", "absolute", "poisson", "tweedie" or "quantile". "auto" is the objective of a
            scikit-learn `model` if that is one of these, and otherwise "squared".
        quantile: The one to predict with `loss="quantile"`, between 0 and 1.

    Attributes:
        split_: "entity" or "time": how the folds were made.
        validation_scores_: The `split` and `metric`, and the validation score of the `model`, of its `members` and of
            a `constant`.
        feature_importances_: For each of `feature_importance_names_`, its share of the contributions to predictions.
        dropped_groups_: With several histories, the groups of lag features that validation withheld from table models.
        history_: For each network, the losses at each evaluation.
        events_read_: How many events the networks were trained on.
        network_seconds_: How long it took to read the log and train the networks.
    """

    task: ClassVar[str]
    output_block = MODEL_SCORES

    target_: Target
    fold_ensemble_: FoldEnsemble | None
    probe_: VectorProbe | None  # None without a pretrained encoder
    bag_model_: BagModel | None
    ensemble_: Ensemble
    validation_plan_: ValidationPlan  # not saved
    validation_scores_: ValidationScores | None  # None in a model of format 2
    history_: LossHistory
    network_seconds_: float

    def fit(
        self, X: Frame, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from X's entities, each up to its last cutoff. `groups` keeps related entities in one fold.

        A null in y marks an unlabelled row. If most rows are, an encoder is first pretrained on all of X.
        """
        labelled = LabelledSubset.from_arguments(X, y, sample_weight, groups)
        learners = self.create_learners(len(wrap_frame(labelled.X, "X")))
        run = TrainingRun(self, self.training.folds)
        pretrained = self._pretrain_encoder(X, labelled)
        preprocessors = [history.preprocessor for history in pretrained]
        data = self.read_training_data(labelled.X, labelled.y, labelled.sample_weight, pretrained=preprocessors)
        if data.labels is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                "Without labels, use SequenceEncoder."
            )
        self.target_ = data.labels.target
        plan = run.plan_validation(data, self.split, labelled.groups, self.horizon)
        encoders = grow_encoders([history.network for history in pretrained], data)
        forward_scores = self._fit_features(run, data, plan, encoders)
        self.probe_ = None
        self.network_seconds_ = run.elapsed_seconds
        forward_scores |= self._fit_bag_model(data, plan)
        blocks = self._compute_training_blocks(labelled.X, data)
        if encoders:
            vectors = blocks.pop(VECTOR)
            sampled_vectors = vectors[: len(data.dataset.rows)]
            self.probe_, forward_scores[PROBE_SCORES] = train_probe(data, encoders, sampled_vectors, plan)
            blocks[PROBE_SCORES] = self.probe_.compute_scores(data.rows, vectors)
        lags = self.join_lags()
        ensemble_data = EnsembleData(
            rows=data.rows,
            blocks=blocks,
            labels=data.labels,
            plan=plan,
            lag_columns=lags.columns,
            calendar_periods=data.preprocessor.schema.calendar_periods,
            lag_features=lags.features,
            forward_scores=forward_scores,
        )
        self.validation_plan_ = plan
        self.ensemble_, self.validation_scores_ = fit_ensemble(
            ensemble_data, learners, create_member_runner(), run.seed, self._get_time_left(), self.verbose
        )
        self._sample_training_rows(data, blocks)
        return self

    def create_learners(self, row_count: int) -> list[Learner]:
        return create_learners(self.model, self.task == "classification", row_count, self.width, self.model_params)

    def _pretrain_encoder(self, X: Frame, labelled: LabelledSubset) -> list[FittedHistory[SelfSupervisedEncoder]]:
        """The histories of `pretrained`, if any, after training on X if most of its rows have no label."""
        pretrained = self.open_pretrained(self.network)
        if not labelled.unlabelled_count:
            return pretrained
        row_count = len(wrap_frame(X, "X"))
        message = f"{labelled.unlabelled_count:,} of {row_count:,} rows have no label"
        if self.network is None or 2 * labelled.unlabelled_count <= row_count:
            self.print_message(f"{message}, and are left out.")
            return pretrained
        self.print_message(f"{message}, so an encoder is pretrained on all rows.")
        encoder = SequenceEncoder(self.events)
        parameters = {name: getattr(self, name) for name in PRETRAINING_PARAMETERS}
        max_seconds = self.max_seconds and PRETRAINING_BUDGET_FRACTION * self.max_seconds
        return encoder.set_params(max_seconds=max_seconds, **parameters).fit(X).histories_

    def _fit_features(
        self, run: TrainingRun, data: TrainingData, plan: ValidationPlan, encoders: list[SelfSupervisedEncoder]
    ) -> Blocks:
        """Plan the lag features, and train the networks if there are any. Returns their validation scores."""
        if self.network is None:
            assert data.dataset_labels is not None
            lags = plan_lags(data, plan.split_forward(data.dataset.rows, data.dataset_labels.weights))
            self.history_ = {}
            self.fold_ensemble_ = None
            self._set_histories(data, encoders, lags)
            return {}
        budget_fraction = NETWORK_BUDGET_FRACTION - (PRETRAINING_BUDGET_FRACTION if encoders else 0)
        trainer = FoldTrainer(run, plan, budget_fraction, shares_pilots=True)
        trained = trainer.train_folds(data, run.load_steps(data), self.network, encoders, other_jobs={})
        self.history_ = trained.history
        self.fold_ensemble_ = trained.cross_fit.fold_ensemble
        self._set_histories(data, encoders, trained.cross_fit.lags)
        # In a split by entity, the out-of-fold scores are the validation scores.
        return {NETWORK_SCORES: trained.compute_validation_scores()} if plan.split_type == "time" else {}

    def _set_histories(self, data: TrainingData, encoders: list[SelfSupervisedEncoder], lags: JoinedLags) -> None:
        self.histories_ = [
            FittedHistory(preprocessor, encoders[index] if encoders else None, lags.histories[index])
            for index, preprocessor in enumerate(data.preprocessors)
        ]

    def _fit_bag_model(self, data: TrainingData, plan: ValidationPlan) -> Blocks:
        """Returns its validation scores, if validation keeps it."""
        labels = data.dataset_labels
        assert labels is not None
        rows = data.dataset.rows
        fold_splits = plan.list_fold_splits(rows, labels.weights)
        splits = fold_splits if plan.split_type == "entity" else plan.list_validation_splits(rows, labels.weights)
        schema = data.preprocessor.schema
        bag_fit = fit_bags(schema, data.dataset, labels, plan.folds, fold_splits, splits, create_member_runner())
        self.bag_model_ = bag_fit.model if bag_fit else None
        return {BAG_SCORES: bag_fit.validation_scores} if bag_fit else {}

    def _compute_training_blocks(self, X: Frame, data: TrainingData) -> Blocks:
        """In the order of `data.rows`. The table models are trained on every row, also if the networks were not."""
        recurrence = self.create_block_recurrence()
        if data.is_complete:
            return compute_row_outputs(data.dataset.steps, self.attach_related_outputs(data).rows, recurrence)
        blocks = self.compute_blocks(X, recurrence)
        return {name: block[data.rows.position] for name, block in blocks.items()}

    def _get_time_left(self) -> float | None:
        """For the table models, which get their fraction of the budget even if the networks overran theirs."""
        if not self.max_seconds:
            return self.max_seconds
        return max(self.max_seconds - self.network_seconds_, self.max_seconds * (1 - NETWORK_BUDGET_FRACTION))

    @property
    def split_(self) -> str:
        return self.ensemble_.folds.split_type

    @property
    def dropped_groups_(self) -> list[str]:
        builder = self.ensemble_.table_builder
        groups = builder.find_group_columns()
        return [name for name, columns in groups.items() if np.isin(columns, builder.zeroed_columns).all()]

    def create_block_recurrence(self) -> Recurrence:
        """Gives the blocks that the ensemble reads: `LAGS`, and the scores of the members that it has."""
        features = self._create_feature_recurrence(0, self.join_lags())
        encoders = [history.network for history in self.histories_ if history.network]
        if encoders:
            features = join_vectors(features, encoders)
        if self.probe_:
            features = ProbeRecurrence(features, self.probe_)
        if self.bag_model_ is None:
            return features
        return CombinedRecurrence([features, self.bag_model_.create_recurrence(self.histories_[0].schema)])

    def create_related_recurrences(self) -> list[Recurrence]:
        related = enumerate(self.histories_[1:], 1)
        return [self._create_feature_recurrence(index, history.get_lags()) for index, history in related]

    def _create_feature_recurrence(self, history_index: int, lags: JoinedLags | LagRecurrence) -> Recurrence:
        history = self.histories_[history_index]
        if self.fold_ensemble_ is None and history.network is None:
            return lags
        device = select_device(self.device)
        return NetworkRecurrence(history.schema, history.network, self.fold_ensemble_, lags, device, history_index)

    def create_recurrence(self) -> EnsembleRecurrence:
        return EnsembleRecurrence(self.create_block_recurrence(), self.ensemble_, create_member_runner())

    def predict(self, X: Frame) -> np.ndarray:
        check_is_fitted(self)
        return self.convert_to_predictions(self.compute_output(X))

    def convert_to_predictions(self, scores: np.ndarray) -> np.ndarray:
        """From the blend's raw scores."""
        raise NotImplementedError

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {
            "target": self.target_.to_spec(),
            "fold_ensemble": to_optional_spec(self.fold_ensemble_),
            "probe": to_optional_spec(self.probe_),
            "bag_model": to_optional_spec(self.bag_model_),
            "ensemble": self.ensemble_.to_spec(),
        }

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.target_ = Target.from_spec(spec["target"])
        self.fold_ensemble_ = spec["fold_ensemble"] and FoldEnsemble.from_spec(spec["fold_ensemble"])
        self.probe_ = spec["probe"] and VectorProbe.from_spec(spec["probe"])
        self.bag_model_ = spec["bag_model"] and BagModel.from_spec(spec["bag_model"])
        self.ensemble_ = Ensemble.from_spec(spec["ensemble"], self.join_lags().columns)

    def _read_network(self, spec: Spec) -> SelfSupervisedEncoder | None:
        return SelfSupervisedEncoder.from_spec(spec) if spec else None

    def _write_training_record(self) -> Spec:
        return super()._write_training_record() | {
            "losses": loss_history_to_spec(self.history_),
            "network_seconds": self.network_seconds_,
            "validation_scores": self.validation_scores_,
        }

    def _read_training_record(self, spec: Spec) -> None:
        super()._read_training_record(spec)
        self.history_ = loss_history_from_spec(spec["losses"])
        self.network_seconds_ = spec["network_seconds"]
        self.validation_scores_ = spec["validation_scores"]
