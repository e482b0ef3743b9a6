"""The GRU-D encoder as a transformer."""

import os
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from tabseq.ensemble.vector_probe import ProbeRecurrence, VectorProbe
from tabseq.errors import InputError
from tabseq.estimators.encoder_continuation import EncoderContinuation
from tabseq.estimators.encoder_training import DEFAULT_CONSOLIDATION, DEFAULT_REPLAY, EncoderFit, EncoderTrainer
from tabseq.estimators.pretrained import PretrainableEstimator, Pretrained
from tabseq.estimators.probe_training import join_vectors
from tabseq.estimators.row_estimator import warn_of_label_leaks
from tabseq.estimators.training_run import (
    LossHistory,
    RandomState,
    TrainingRun,
    loss_history_from_spec,
    loss_history_to_spec,
)
from tabseq.estimators.transformer import ColumnSelection, FeatureTransformer
from tabseq.estimators.vector_columns import describe_vector_columns, name_vector_columns
from tabseq.features.joined_lags import JoinedLags
from tabseq.features.lags import LagRecurrence
from tabseq.features.naming import sanitize_names
from tabseq.features.selection import select_columns
from tabseq.inference.gates import create_step_table
from tabseq.inference.networks import NetworkRecurrence
from tabseq.io.durations import Duration
from tabseq.io.events import Logs
from tabseq.io.frames import Frame
from tabseq.io.whole_log import convert_like
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.target import Target
from tabseq.sequences.blocks import NETWORK_SCORES, VECTOR, Blocks
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.histories import get_related_cutoff
from tabseq.sequences.labelled_rows import LabelledSubset
from tabseq.sequences.recurrence import Recurrence
from tabseq.sequences.related_data import read_further_histories
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Network, Training
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.runner import select_device
from tabseq.validation.scores import ValidationScores


class SequenceEncoder(PretrainableEstimator[SelfSupervisedEncoder], FeatureTransformer[SelfSupervisedEncoder]):
    """Adds a summary of each row's history to X: `seq_0`, `seq_1`, … and, with labels, `seq_score`.

    The summary vector comes from one self-supervised network. The score is a probability (one for each class, if there
    are more than two) or a predicted value, and a training row's comes from the network that never saw its label.
    A null in y marks an unlabelled row, whose history trains the vector only.

    With several histories, each has a vector of its own, such as `seq_shop_0`, `seq_shop_1`, …, and the score reads
    them all. Like histories, which are one log under different columns of X, share a network.

    Args:
        events: The log, or a dict of logs by name.
        cutoff: A column of X, or one time for all rows. A row sees the events known strictly before its cutoff. With
            None, it sees its full history; a fit with labels refuses None if X has a time column.
            `tabseq.FULL_HISTORY` states that every event may be read, although X has a time column.
        pretrained: A fitted `SequenceEncoder`, or its path, which is never modified. Training continues from its
            weights, and the vector keeps its columns.
        prefix: Starts the name of each new column.
        width: Add only this many columns: the scores, and then the most useful of the vector's.
        split: What validation imitates: "entity" for new entities, "time" for later cutoffs, or "auto" for later
            cutoffs where they span several periods.
        horizon: How far labels look ahead. A split by time drops the training rows this close to held-out ones.
        task: "classification", "regression", or "auto" to infer it from y.
        network: The networks' architecture.
        training: How they are trained.
        random_state: The seed.
        device: "cpu" or "cuda"; by default, the GPU if there is one.
        max_seconds: A time budget for training.
        checkpoint: A directory in which training is saved periodically. The same fit resumes from there.
        ray_workers: Train and encode on this many workers of the running Ray cluster.
        verbose: Whether to print which split was chosen and, in a terminal, to show progress.

    Attributes:
        split_: "entity" or "time": how the folds were made. None without labels.
        validation_scores_: The `split` and `metric`, and the validation score of the `model`, of its `members` and of
            a `constant`. None without labels.
        column_groups_: The names of the added columns, by group, such as "trait" or "idle_time". With several
            histories, a group starts with its history's name, as in "shop_trait".
        column_descriptions_: What each added column holds, by name.
        history_: For each network, the losses at each evaluation.
        events_read_: How many events the networks were trained on.
    """

    spec_type = "encoder"

    fold_ensemble_: FoldEnsemble | None  # None without labels
    probe_: VectorProbe | None  # None unless the score is fine-tuned
    probe_fraction_: float  # its weight in the score
    history_: LossHistory
    validation_scores_: ValidationScores | None

    def __init__(
        self,
        events: Logs,
        *,
        cutoff: Cutoff = None,
        pretrained: Pretrained | None = None,
        prefix: str = "seq_",
        width: int | None = None,
        split: str = "auto",
        horizon: Duration | None = None,
        task: str = "auto",
        network: Network = Network(),
        training: Training = Training(),
        random_state: RandomState = None,
        device: str | None = None,
        max_seconds: float | None = None,
        checkpoint: str | os.PathLike | None = None,
        ray_workers: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.events = events
        self.cutoff = cutoff
        self.pretrained = pretrained
        self.prefix = prefix
        self.width = width
        self.split = split
        self.horizon = horizon
        self.task = task
        self.network = network
        self.training = training
        self.random_state = random_state
        self.device = device
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.ray_workers = ray_workers
        self.verbose = verbose

    def _fit_blocks(
        self, X: Frame, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> TrainingData:
        trainer = EncoderTrainer(self, TrainingRun(self, self.training.folds))
        fit, data = trainer.train_encoder(X, LabelledSubset.from_arguments(X, y, sample_weight, groups))
        self._set_fit(fit)
        return data

    def _get_fit(self) -> EncoderFit:
        return EncoderFit(
            histories=self.histories_,
            losses=self.history_,
            fold_ensemble=self.fold_ensemble_,
            probe=self.probe_,
            probe_fraction=self.probe_fraction_,
            validation_scores=self.validation_scores_,
        )

    def _set_fit(self, fit: EncoderFit) -> None:
        self.histories_ = fit.histories
        self.history_ = fit.losses
        self.fold_ensemble_ = fit.fold_ensemble
        self.probe_ = fit.probe
        self.probe_fraction_ = fit.probe_fraction
        self.validation_scores_ = fit.validation_scores

    def partial_fit(
        self,
        X: Frame,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        replay: float = DEFAULT_REPLAY,
        consolidation: float = DEFAULT_CONSOLIDATION,
    ) -> Self:
        """Continue training on the events that X may see and earlier fits did not, and on X's labels.

        Args:
            replay: For each new step or labelled row, how many old ones are sampled from the log.
            consolidation: The strength of the penalty on moving the weights that mattered in earlier fits.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight=sample_weight, groups=groups)
        ensemble = self.fold_ensemble_
        if y is not None and ensemble is None:
            raise InputError(
                f"y={type(y).__name__}(...) was passed, but this encoder was fitted without labels, so it has no "
                "score to continue training. Use fit."
            )
        if min(replay, consolidation) < 0:
            raise InputError(f"replay={replay} and consolidation={consolidation} must be zero or more.")
        run = TrainingRun(self, ensemble.folds.count if ensemble else 0)
        preprocessors = [history.preprocessor for history in self.histories_]
        watermarks = [history.get_watermarks() for history in self.histories_]
        labels = self.prepare_labels(X, y, sample_weight, ensemble.target) if ensemble else None
        data = read_further_histories(preprocessors, self.events, X, self.cutoff, labels, self.training, watermarks)
        warn_of_label_leaks(data)
        self._set_fit(EncoderContinuation(run, groups, replay, consolidation).continue_training(self._get_fit(), data))
        self._record_training_data(data, sorted(set(self.list_input_paths())))
        return self

    def states(self, X: Frame, history: str | None = None) -> Frame:
        """A row for each step that X may see: its entity and time, and each unit's state, update and reset gate.

        Args:
            history: The name of the history whose steps are listed. It is required if there are several.
        """
        index = self.find_history_index(history)
        fitted = self.histories_[index]
        with self.create_reader().open_histories(self.events) as parts:
            cutoff = get_related_cutoff(self.cutoff) if index else self.cutoff
            dataset = fitted.preprocessor.read_dataset(parts[index], X, cutoff)
        row_columns = fitted.preprocessor.key.row_columns
        key_names = row_columns if len(row_columns) > 1 else ["entity"]
        table = create_step_table(fitted.schema, fitted.network.backbone, dataset, key_names)
        return convert_like(X, table, same_rows=False)

    def find_history_index(self, name: str | None) -> int:
        """The index in `histories_` for an argument `history=`. None stands for the only history."""
        check_is_fitted(self)
        names = [history.preprocessor.history_name for history in self.histories_]
        if name is None and len(names) == 1:
            return 0
        if name not in names:
            expected = "None, as the encoder has one history" if len(names) == 1 else f"one of the histories {names}"
            raise InputError(f"history={name!r} must be {expected}.")
        return names.index(name)

    @property
    def split_(self) -> str | None:
        return self.fold_ensemble_.folds.split_type if self.fold_ensemble_ else None

    @property
    def column_groups_(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name, (group, _) in self._describe_columns().items():
            groups.setdefault(group, []).append(name)
        return groups

    @property
    def column_descriptions_(self) -> dict[str, str]:
        return {name: description for name, (_, description) in self._describe_columns().items()}

    def list_vector_names(self) -> list[str]:
        """The columns of each history's vector in turn, including those that `width` leaves out."""
        return [self.prefix + name for name in self._list_block_columns()[VECTOR]]

    def _describe_columns(self) -> dict[str, tuple[str, str]]:
        """By name, each added column's group and description."""
        vector_columns = dict(zip(self.list_vector_names(), describe_vector_columns(self.histories_), strict=True))
        score = ("score", "out-of-fold prediction of the label")
        return {name: vector_columns.get(name, score) for name in self.list_feature_names()}

    def create_block_recurrence(self) -> Recurrence:
        lags = self.join_lags() if self.fold_ensemble_ else None
        encoders = [history.network for history in self.histories_]
        networks = join_vectors(self._create_network_recurrence(0, lags), encoders)
        return ProbeRecurrence(networks, self.probe_, self.probe_fraction_) if self.probe_ else networks

    def create_related_recurrences(self) -> list[Recurrence]:
        related = enumerate(self.histories_[1:], 1)
        return [self._create_network_recurrence(index, history.lags) for index, history in related]

    def _create_network_recurrence(self, history_index: int, lags: JoinedLags | LagRecurrence | None) -> Recurrence:
        history = self.histories_[history_index]
        device = select_device(self.device)
        return NetworkRecurrence(history.schema, history.network, self.fold_ensemble_, lags, device, history_index)

    def _list_block_columns(self) -> dict[str, list[str]]:
        check_is_fitted(self)
        vector_names = name_vector_columns(self.histories_)
        if self.fold_ensemble_ is None:
            return {VECTOR: vector_names}
        classes = self.fold_ensemble_.target.classes
        score_names = ["score"] if classes is None or len(classes) <= 2 else [f"score_{name}" for name in classes]
        names = sanitize_names([*score_names, *vector_names])  # a history may be named "score"
        return {VECTOR: names[len(score_names) :], NETWORK_SCORES: names[: len(score_names)]}

    def _select_columns(self, blocks: Blocks, width: int, y_true: np.ndarray | None) -> ColumnSelection:
        """The vector's columns are selected without labels, as they were learned."""
        if NETWORK_SCORES not in blocks:
            return {VECTOR: select_columns(blocks[VECTOR], width)}
        score_count = min(blocks[NETWORK_SCORES].shape[1], width)
        return {NETWORK_SCORES: np.arange(score_count), VECTOR: select_columns(blocks[VECTOR], width - score_count)}

    def _get_feature_dtype(self) -> str:
        has_large_scores = self.fold_ensemble_ is not None and self.fold_ensemble_.label_center != 0
        return "float64" if has_large_scores else "float32"

    def _get_score_target(self) -> Target | None:
        return self.fold_ensemble_.target if self.fold_ensemble_ else None

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {
            "fold_ensemble": to_optional_spec(self.fold_ensemble_),
            "probe": to_optional_spec(self.probe_),
            "probe_fraction": self.probe_fraction_,
        }

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.fold_ensemble_ = spec["fold_ensemble"] and FoldEnsemble.from_spec(spec["fold_ensemble"])
        self.probe_ = spec["probe"] and VectorProbe.from_spec(spec["probe"])
        self.probe_fraction_ = spec["probe_fraction"]

    def _read_network(self, spec: Spec) -> SelfSupervisedEncoder:
        return SelfSupervisedEncoder.from_spec(spec)

    def _write_training_record(self) -> Spec:
        losses = loss_history_to_spec(self.history_)
        return super()._write_training_record() | {"losses": losses, "validation_scores": self.validation_scores_}

    def _read_training_record(self, spec: Spec) -> None:
        super()._read_training_record(spec)
        self.history_ = loss_history_from_spec(spec["losses"])
        self.validation_scores_ = spec["validation_scores"]
