"""Fits an ensemble. The validation rows make every choice, and then all rows train the final members."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tabseq.ensemble.blend import MIN_TOTAL_WEIGHT, Blend, fit_bias, fit_weights
from tabseq.ensemble.ensemble import Ensemble
from tabseq.ensemble.group_selection import GroupSelector
from tabseq.ensemble.member import Learner
from tabseq.ensemble.member_fitting import MemberFitter, ValidatedLearners
from tabseq.ensemble.table import TableBuilder
from tabseq.features.anchor import AnchorFitter, LinearAnchor
from tabseq.features.lag_spec import LagFeature
from tabseq.parallel import TaskRunner
from tabseq.preprocess.labels import Labels
from tabseq.sequences.blocks import BAG_SCORES, LAGS, NETWORK_SCORES, PROBE_SCORES, Blocks, FeatureColumn
from tabseq.sequences.rows import Rows
from tabseq.splitting import Split
from tabseq.validation.plan import ValidationPlan
from tabseq.validation.scores import ValidationScores, compute_constant_scores, summarize_validation

MEMBER_NAMES = {NETWORK_SCORES: "networks", PROBE_SCORES: "pretrained vector", BAG_SCORES: "category bag"}
FORWARD_BUDGET_FRACTION = 0.3  # of the time, where the folds are trained after the validation splits
FOLD_BUDGET_FRACTION = 0.8
# The `min_penalty` of the blend. However many rows a later period has, it is only one period.
MIN_PENALTIES = {"entity": 0.005, "time": 0.02}
STAGE_COUNT_EXPONENT = 1 / 3
LEVEL_SHIFT_FRACTION = 0.5  # of the validation rows' own bias; the final members have already learned part of it


@dataclass(frozen=True)
class EnsembleData:
    """The training rows."""

    rows: Rows
    blocks: Blocks  # `LAGS` and any out-of-fold scores that `MEMBER_NAMES` has
    labels: Labels
    plan: ValidationPlan
    lag_columns: list[FeatureColumn]
    calendar_periods: list[float]
    lag_features: list[LagFeature]
    forward_scores: Blocks = field(default_factory=dict)  # of the first rows, from models of earlier ones; or NaN

    @cached_property
    def fold_splits(self) -> list[Split]:
        return self.plan.list_fold_splits(self.rows, self.labels.weights)

    @cached_property
    def validation_splits(self) -> list[Split]:
        return self.plan.list_validation_splits(self.rows, self.labels.weights)

    @cached_property
    def validation_mask(self) -> np.ndarray:
        return np.any([split.validation for split in self.validation_splits], axis=0)

    @cached_property
    def validation_blocks(self) -> Blocks:
        """`blocks`, in which the `forward_scores` replace those of models that were trained on the same period."""
        blocks = dict(self.blocks)
        for name, scores in self.forward_scores.items():
            blocks[name] = blocks[name].copy()
            np.copyto(blocks[name][: len(scores)], scores, where=~np.isnan(scores))
        return blocks


@dataclass(frozen=True)
class _ValidationScores:
    """Raw scores of the validation rows, from models that were trained without them."""

    members: np.ndarray  # (member, row, output)
    base: np.ndarray  # (row, output): the training rows' prior, plus the anchor

    def blend_members(self, ensemble: Ensemble) -> np.ndarray:
        return ensemble.blend.combine_scores(self.members, self.base - ensemble.prior)


def fit_ensemble(
    data: EnsembleData,
    learners: list[Learner],
    runner: TaskRunner,
    seed: int,
    max_seconds: float | None,
    verbose: bool,
) -> tuple[Ensemble, ValidationScores]:
    ensemble = _prepare_inputs(data)
    anchor_offsets = ensemble.compute_anchor_offsets(data.rows, data.blocks)
    base_scores = compute_constant_scores(data.labels, data.validation_splits, anchor_offsets)
    ensemble = replace(ensemble, prior=data.labels.compute_prior(anchor_offsets))
    block_scores = [data.validation_blocks[name] for name in ensemble.score_blocks]
    if set(ensemble.score_blocks) - {NETWORK_SCORES}:
        defaults = _choose_default_init_weights(ensemble.score_blocks)
        ensemble = replace(ensemble, init_weights=_fit_member_weights(data, block_scores, base_scores, defaults))

    categorical_columns = ensemble.table_builder.select_categorical_columns(len(data.rows))
    fitter = MemberFitter(learners, data.labels, categorical_columns, runner, seed, max_seconds, verbose)
    ensemble, validated = _drop_unhelpful_groups(data, ensemble, fitter, _validate_learners(data, ensemble, fitter))
    member_scores = [*validated.scores, *block_scores]
    weights = _fit_member_weights(data, member_scores, base_scores, _choose_default_weights(ensemble, learners))
    validation = _ValidationScores(np.stack(member_scores), base_scores)
    if data.plan.split_type == "entity":
        blend = _calibrate_weights(data, ensemble, weights, validation.members)
        ensemble = replace(ensemble, members=validated.members, blend=blend)
    else:
        ensemble = _refit_members(data, ensemble, fitter, validated.stage_counts, weights, validation)

    names = [*(learner.name for learner in learners), *(MEMBER_NAMES[name] for name in ensemble.score_blocks)]
    named_scores = dict(zip(names, member_scores, strict=True))
    if anchor_offsets.any():
        named_scores["anchor"] = base_scores
    model_scores = validation.blend_members(ensemble)
    split_type = data.plan.split_type
    return ensemble, summarize_validation(split_type, data.labels, data.validation_splits, model_scores, named_scores)


def _refit_members(
    data: EnsembleData,
    ensemble: Ensemble,
    fitter: MemberFitter,
    stage_counts: list[int],
    weights: np.ndarray,
    validation: _ValidationScores,
) -> Ensemble:
    """Train the folds of a split by time, and adapt the pilots' `weights` to them."""
    inputs = ensemble.build_inputs(data.rows, data.blocks)
    members = fitter.fit_folds(inputs, data.fold_splits, _scale_stage_counts(data, stage_counts))
    ensemble = replace(ensemble, members=members)
    fold_scores = ensemble.predict_member_scores(data.rows, data.blocks, inputs, fitter.runner)
    if weights.sum() < 2 * MIN_TOTAL_WEIGHT:
        weights = np.zeros_like(weights)  # later rows contradict the members, so even their ranking would mislead
    elif weights.sum() > 1:
        # Pilots have fewer rows, and so are less confident. The final members must need the larger scale too.
        ratios = weights / weights.sum()
        base_scores = ensemble.prior + inputs.anchor_offsets
        (scale,) = fit_weights(np.tensordot(ratios, fold_scores, 1)[None], base_scores, data.labels, np.ones(1), 0)
        weights = ratios * np.clip(scale, 1, weights.sum())
    ensemble = replace(ensemble, blend=_calibrate_weights(data, ensemble, weights, fold_scores))
    mask = data.validation_mask
    if data.plan.has_temporary_level or not mask.any():
        return ensemble
    level_shift = fit_bias(validation.blend_members(ensemble)[mask], data.labels[mask])
    return replace(ensemble, blend=replace(ensemble.blend, later_bias=LEVEL_SHIFT_FRACTION * level_shift))


def _calibrate_weights(data: EnsembleData, ensemble: Ensemble, weights: np.ndarray, fold_scores: np.ndarray) -> Blend:
    """The blend whose out-of-fold scores are unbiased."""
    blend = Blend(weights, (1 - weights.sum()) * ensemble.prior, np.zeros_like(ensemble.prior))
    scores = blend.combine_scores(fold_scores, ensemble.compute_anchor_offsets(data.rows, data.blocks))
    is_weighted = data.labels.weights > 0
    return replace(blend, bias=blend.bias + fit_bias(scores[is_weighted], data.labels[is_weighted]))


def _prepare_inputs(data: EnsembleData) -> Ensemble:
    """An ensemble without members, which can build their inputs."""
    train_masks = [split.train for split in data.fold_splits]
    builder = TableBuilder.fit(
        data.rows, data.blocks, data.labels, train_masks, data.plan, data.lag_columns, data.calendar_periods
    )
    score_blocks = [name for name in MEMBER_NAMES if name in data.blocks]
    return Ensemble(
        table_builder=builder,
        folds=data.plan.folds,
        prior=data.labels.compute_prior(),
        anchors=_fit_anchors(data),
        score_blocks=score_blocks,
        init_weights=np.ones(len(score_blocks)),
        members=[],
        blend=Blend(np.empty(0), np.empty(0), np.empty(0)),
    )


def _fit_anchors(data: EnsembleData) -> list[LinearAnchor]:
    """The folds share their terms, since a member learns from the other folds' offsets and is applied to its own."""
    fitter = AnchorFitter(data.lag_features, data.blocks[LAGS], data.labels)
    forward_split = data.plan.split_forward(data.rows, data.labels.weights)
    if forward_split:
        return [fitter.fit_anchor(forward_split)] * len(data.fold_splits)
    anchor = fitter.fit_anchor(data.fold_splits[0])
    return [fitter.refit_anchor(anchor, split.train) for split in data.fold_splits]


def _validate_learners(data: EnsembleData, ensemble: Ensemble, fitter: MemberFitter) -> ValidatedLearners:
    start_cutoff = data.plan.start_cutoff
    inputs = ensemble.build_inputs(data.rows, data.validation_blocks, np.inf if start_cutoff is None else start_cutoff)
    budget_fraction = FOLD_BUDGET_FRACTION if start_cutoff is None else FORWARD_BUDGET_FRACTION
    return fitter.validate_learners(inputs, data.validation_splits, data.plan.assign_parts(data.rows), budget_fraction)


def _drop_unhelpful_groups(
    data: EnsembleData, ensemble: Ensemble, fitter: MemberFitter, validated: ValidatedLearners
) -> tuple[Ensemble, ValidatedLearners]:
    builder = ensemble.table_builder
    groups = builder.find_group_columns()
    selector = GroupSelector(validated.inputs, data.labels, data.validation_splits, validated.members)
    dropped_names = selector.find_unhelpful_groups(groups, fitter.runner) if groups else []
    if not dropped_names:
        return ensemble, validated
    zeroed_columns = np.unique(np.concatenate([builder.zeroed_columns, *(groups[name] for name in dropped_names)]))
    ensemble = replace(ensemble, table_builder=replace(builder, zeroed_columns=zeroed_columns))
    has_final_members = data.plan.split_type == "entity"
    return ensemble, _validate_learners(data, ensemble, fitter) if has_final_members else validated


def _scale_stage_counts(data: EnsembleData, stage_counts: list[int]) -> list[int]:
    """The folds have more training rows than the validation splits, which supports more rounds."""
    fold_rows, validation_rows = (
        np.mean([split.train.sum() for split in splits]) for splits in (data.fold_splits, data.validation_splits)
    )
    factor = max(fold_rows / max(validation_rows, 1), 1) ** STAGE_COUNT_EXPONENT
    return [round(factor * stage_count) for stage_count in stage_counts]


def _choose_default_init_weights(score_blocks: list[str]) -> np.ndarray:
    """Beside another score, the bag has no weight until validation gives it some."""
    weights = np.array([name != BAG_SCORES or len(score_blocks) == 1 for name in score_blocks], np.float64)
    return weights / weights.sum()


def _choose_default_weights(ensemble: Ensemble, learners: list[Learner]) -> np.ndarray:
    init_fractions = ensemble.init_weights / ensemble.init_weights.sum()
    weights = np.append([learner.default_weight for learner in learners], init_fractions)
    if PROBE_SCORES in ensemble.score_blocks:  # with few labels, validation can't find out how much it deserves
        probe_index = len(learners) + ensemble.score_blocks.index(PROBE_SCORES)
        weights[probe_index] = weights.sum() - weights[probe_index]  # as much as all others together
    return weights / weights.sum()


def _fit_member_weights(
    data: EnsembleData, scores: list[np.ndarray], base_scores: np.ndarray, defaults: np.ndarray
) -> np.ndarray:
    mask = data.validation_mask
    if not mask.any():
        return defaults
    return fit_weights(
        np.stack(scores)[:, mask], base_scores[mask], data.labels[mask], defaults, MIN_PENALTIES[data.plan.split_type]
    )
