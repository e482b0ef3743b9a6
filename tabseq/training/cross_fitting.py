"""Creates each fold's supervised network, and the job that trains it on the rows outside that fold."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tabseq.errors import InputError
from tabseq.features.anchor import AnchorFitter
from tabseq.features.joined_defaults import plan_joined_lags
from tabseq.features.joined_lags import JoinedLags
from tabseq.io.durations import format_duration
from tabseq.nn.backbone import BackboneConfig
from tabseq.nn.batch import Batch
from tabseq.nn.models.related_backbones import BackboneSpec, RelatedSpec
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.nn.models.supervised import ContextSizes, SupervisedConfig, SupervisedNet
from tabseq.preprocess.centering import choose_centers
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.sampling import sample_indices
from tabseq.preprocess.scaling import Scaler
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.static import StaticEncoder
from tabseq.sequences.blocks import LAGS
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import compute_row_outputs
from tabseq.sequences.training_data import RelatedData, TrainingData, attach_related_outputs
from tabseq.settings import Network, Training
from tabseq.splitting import Folds, Split
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.job import TrainingJob, create_seeded_network
from tabseq.training.objectives.supervised import RowTensors, SupervisedLoss
from tabseq.training.related_windows import RelatedWindows
from tabseq.training.tensors import describe_inputs, to_tensor
from tabseq.training.windows import Windows
from tabseq.validation.continuation import list_continuation_splits
from tabseq.validation.plan import ValidationPlan

MIN_LAG_GAIN = 0.2  # of a lag feature that is uncorrelated with the label, relative to the most correlated one
MAX_SQUARED_GAIN_SUM = 128


@dataclass(frozen=True)
class CrossFitData:
    """A labelled dataset as tensors, on which any number of networks can be trained."""

    fold_ensemble: FoldEnsemble
    lags: JoinedLags
    dataset: PointInTimeDataset
    steps: Batch  # all of the dataset's
    labels: Labels
    row_tensors: RowTensors
    anchor_offsets: list[np.ndarray]  # per fold, of shape (row, 1)
    splits: list[Split]  # per fold, without the rows of zero weight
    related_data: list[RelatedData]
    related: list[RelatedWindows]

    @classmethod
    def from_data(cls, data: TrainingData, steps: Batch, plan: ValidationPlan) -> Self:
        """Plan the lag features and fit the scalers. The ensemble has no networks until `initialize_networks`."""
        schema = data.preprocessor.schema
        labels = data.dataset_labels
        assert labels is not None
        dataset = data.dataset
        rows = dataset.rows
        splits = plan.list_inner_splits(rows)
        _check_splits(splits, plan.folds, schema)
        splits = _drop_unweighted_rows(splits, labels)
        lags, fold_columns = plan_joined_lags(data, splits)
        lag_features = _compute_lag_features(lags, dataset, data.related)
        anchor_fitter = AnchorFitter(lags.features, lag_features, labels)
        time_proxies = plan.find_time_proxies(lag_features, rows.cutoff)
        fold_ensemble = FoldEnsemble(
            target=labels.target,
            folds=plan.folds,
            static_encoder=StaticEncoder.fit(plan.drop_misleading_columns(rows)),
            lag_scaler=Scaler.fit(lag_features),
            lag_columns=[np.setdiff1d(columns, time_proxies) for columns in fold_columns],
            label_center=_choose_label_center(labels),
            anchors=list(map(anchor_fitter.fit_anchor, splits, fold_columns)),
            networks=[],
        )
        return cls._from_features(fold_ensemble, lags, dataset, data.related, steps, labels, lag_features, splits)

    @classmethod
    def from_ensemble(
        cls,
        fold_ensemble: FoldEnsemble,
        lags: JoinedLags,
        dataset: PointInTimeDataset,
        related_data: list[RelatedData],
        steps: Batch,
        labels: Labels,
        plan: ValidationPlan,
    ) -> Self:
        """Data on which the networks of a fitted ensemble continue training."""
        splits = list_continuation_splits(plan, dataset.rows, labels)
        lag_features = _compute_lag_features(lags, dataset, related_data)
        return cls._from_features(fold_ensemble, lags, dataset, related_data, steps, labels, lag_features, splits)

    @classmethod
    def _from_features(
        cls,
        fold_ensemble: FoldEnsemble,
        lags: JoinedLags,
        dataset: PointInTimeDataset,
        related_data: list[RelatedData],
        steps: Batch,
        labels: Labels,
        lag_features: np.ndarray,
        splits: list[Split],
    ) -> Self:
        row_tensors = _create_row_tensors(fold_ensemble, lags.schema, dataset, labels, lag_features, steps.gap.device)
        anchor_offsets = [anchor.compute_offsets(lag_features) for anchor in fold_ensemble.anchors]
        related = [RelatedWindows.from_data(data, steps.gap.device) for data in related_data]
        return cls(
            fold_ensemble, lags, dataset, steps, labels, row_tensors, anchor_offsets, splits, related_data, related
        )

    @property
    def device(self) -> torch.device:
        return self.steps.gap.device

    def initialize_networks(
        self, settings: Network, seeds: list[int], encoders: Sequence[SelfSupervisedEncoder] = ()
    ) -> Self:
        """A copy whose ensemble has a new network for each fold."""
        networks = [self.create_network(fold, settings, seeds[fold], encoders) for fold in range(len(self.splits))]
        return replace(self, fold_ensemble=replace(self.fold_ensemble, networks=networks))

    def copy_networks(self) -> Self:
        networks = copy.deepcopy(self.fold_ensemble.networks)
        return replace(self, fold_ensemble=replace(self.fold_ensemble, networks=networks))

    def create_network(
        self, fold: int, settings: Network, seed: int, encoders: Sequence[SelfSupervisedEncoder] = ()
    ) -> SupervisedNet:
        """With an encoder for each history, the backbones copy theirs, and only the dropout of `settings` applies."""
        context = self.row_tensors.context
        context_sizes = ContextSizes(
            number_count=context.numbers.shape[1],
            lag_count=len(self.fold_ensemble.lag_columns[fold]),
            category_column_count=context.codes.shape[1],
            total_cardinality=sum(self.fold_ensemble.static_encoder.cardinalities),
        )
        first, *related = self._list_backbone_specs(settings, encoders)
        assert isinstance(first, BackboneSpec)
        config = SupervisedConfig(backbone=first.config)
        output_count = self.labels.target.output_count
        create_network = partial(
            SupervisedNet, first.inputs, context_sizes, output_count, first.network, config, related
        )
        network = create_seeded_network(create_network, seed, self.device)
        for index, encoder in enumerate(encoders):
            network.get_backbone(index).load_state_dict(encoder.backbone.state_dict())
        self._set_label_statistics(network, fold)
        return network

    def _list_backbone_specs(self, settings: Network, encoders: Sequence[SelfSupervisedEncoder]) -> list[RelatedSpec]:
        """One for each history, the first included."""
        like_indices = [None, *(data.preprocessor.like_history for data in self.related_data)]
        specs: list[RelatedSpec] = []
        for index, (lags, like_index) in enumerate(zip(self.lags.histories, like_indices, strict=True)):
            inputs = describe_inputs(lags.schema)
            if like_index is not None:
                specs.append(like_index)
            elif encoders:
                network = replace(encoders[index].backbone_network, dropout=settings.dropout)
                config = replace(encoders[index].config.backbone, has_running_means=False)  # lag features hold those
                specs.append(BackboneSpec(inputs, network, config))
            elif index:
                specs.append(BackboneSpec.from_first_network(inputs, settings))
            else:
                specs.append(BackboneSpec(inputs, settings, BackboneConfig()))
        return specs

    def _set_label_statistics(self, network: SupervisedNet, fold: int) -> None:
        """Set the network's buffers from the labels outside its fold."""
        split = self.splits[fold]
        offsets = self.anchor_offsets[fold]
        row_mask = split.train if split.train.any() else split.validation
        labels = self.labels[row_mask]
        label_offsets = offsets[row_mask]
        prior = labels.compute_prior(label_offsets)
        network.output_offset.copy_(to_tensor(prior - self.fold_ensemble.label_center, self.device))
        train_rows = np.flatnonzero(split.train)
        if not len(train_rows):
            return
        if labels.target.is_regression and not labels.target.loss.has_log_link:
            network.output_scale.fill_(labels.measure_scale(prior + label_offsets))
        sampled_rows = train_rows[sample_indices(len(train_rows))]
        columns = to_tensor(self.fold_ensemble.lag_columns[fold], self.device)
        lag_features = self.row_tensors.context.lags[sampled_rows][:, columns]
        residuals = self.labels[sampled_rows].y_true - labels.target.apply_link(prior + offsets[sampled_rows])
        network.lag_gains.copy_(_compute_lag_gains(lag_features, to_tensor(residuals, self.device)))

    def create_jobs(self, settings: Training, seeds: list[int]) -> dict[str, TrainingJob]:
        """A job for each of the ensemble's networks, by its name in `history_`."""
        return {
            name_fold_job(fold): self.create_job(fold, network, settings, seeds[fold])
            for fold, network in enumerate(self.fold_ensemble.networks)
        }

    def create_job(self, fold: int, network: SupervisedNet, settings: Training, seed: int) -> TrainingJob:
        train_mask = self.splits[fold].train
        has_labels = not np.isnan(self.labels.y[train_mask]).all()  # replayed rows alone would teach nothing
        train_windows = self.create_windows(train_mask & has_labels, settings.window)
        validation_windows = self.create_windows(self.splits[fold].validation, settings.window)
        example_count = len(train_windows)
        if network.importance:  # it continues training, so the entities of its earlier fits count too
            example_count = max(example_count, self.dataset.rows.entity_count)
        has_replayed_rows = np.isnan(self.labels.y).any()
        loss_function = SupervisedLoss(
            target=self.labels.target,
            rows=self.row_tensors,
            related=self.related,
            window=settings.window,
            lag_columns=to_tensor(self.fold_ensemble.lag_columns[fold], self.device),
            anchor_offsets=to_tensor(self.anchor_offsets[fold], self.device),
            example_count=example_count,
            teacher=copy.deepcopy(network).to(self.device) if has_replayed_rows else None,
        )
        return TrainingJob(network.to(self.device), loss_function, train_windows, validation_windows, settings, seed)

    def create_windows(self, row_mask: np.ndarray, length: int) -> Windows:
        dataset = self.dataset
        rows = np.flatnonzero(row_mask)
        return Windows.from_rows(
            self.steps, rows, dataset.rows.entity[rows], dataset.starts[rows], dataset.ends[rows], length
        )


def name_fold_job(fold: int) -> str:
    return f"fold {fold + 1}"


def _compute_lag_features(lags: JoinedLags, dataset: PointInTimeDataset, related: list[RelatedData]) -> np.ndarray:
    dataset = attach_related_outputs(dataset, related, lags.histories[1:])
    return compute_row_outputs(dataset.steps, dataset.rows, lags)[LAGS]


def _choose_label_center(labels: Labels) -> float:
    if not labels.target.is_regression or labels.target.loss.has_log_link:
        return 0.0
    return float(choose_centers(labels.y_true)[0])


def _drop_unweighted_rows(splits: list[Split], labels: Labels) -> list[Split]:
    return [split.restrict_to(labels.weights > 0) for split in splits]


def _check_splits(splits: list[Split], folds: Folds, schema: Schema) -> None:
    if folds.split_type != "time":
        return
    for fold, split in enumerate(splits):
        if not split.train.any():
            horizon = format_duration(folds.horizon, schema.time_type)
            raise InputError(
                f"In a split by time, fold {fold + 1} of {folds.count} has no rows to train on with a horizon of "
                f"{horizon}. Shorten horizon=, or add cutoffs."
            )


def _create_row_tensors(
    fold_ensemble: FoldEnsemble,
    schema: Schema,
    dataset: PointInTimeDataset,
    labels: Labels,
    lag_features: np.ndarray,
    device: torch.device,
) -> RowTensors:
    is_replayed = np.isnan(labels.y)
    return RowTensors(
        idle_times=to_tensor(schema.normalize_gaps(dataset.idle_times), device),
        y_true=to_tensor(np.where(is_replayed[:, None], np.nan, labels.y_true - fold_ensemble.label_center), device),
        weights=to_tensor(labels.weights, device),
        context=fold_ensemble.create_context(schema, dataset.rows, lag_features, device),
    )


def _compute_lag_gains(lag_features: Tensor, y_true: Tensor) -> Tensor:
    """Input multipliers that favor the features that are correlated with the label, and bound the sum of them all."""
    lag_features = lag_features - lag_features.mean(0)
    y_true = y_true - y_true.mean(0)
    correlations = (y_true.T @ lag_features).abs().amax(0) / (lag_features.norm(dim=0) + 1e-3)
    gains = MIN_LAG_GAIN + (1 - MIN_LAG_GAIN) * correlations / correlations.max().clamp(min=1e-12)
    return gains * (MAX_SQUARED_GAIN_SUM / gains.square().sum()).sqrt().clamp(max=1)
