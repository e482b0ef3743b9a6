"""Copies fitted networks for `partial_fit`, with embeddings for the categories that are new. No output changes."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from tabseq.nn.models.growth import find_source_codes
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import RARE_CODE
from tabseq.sequences.training_data import TrainingData
from tabseq.splitting import Folds
from tabseq.training.fold_ensemble import FoldEnsemble
from tabseq.training.tensors import describe_inputs

STATIC_RARE_CODE = RARE_CODE + 1  # `StaticEncoder` puts the code for null first


def grow_encoder(encoder: SelfSupervisedEncoder, schema: Schema) -> SelfSupervisedEncoder:
    """A copy, on the CPU, for the extended vocabularies of `schema`."""
    return encoder.grow_vocabularies(describe_inputs(schema).cardinalities)


def grow_encoders(encoders: Sequence[SelfSupervisedEncoder], data: TrainingData) -> list[SelfSupervisedEncoder]:
    """`grow_encoder` for each history of `data`; none without `encoders`. Like histories share one copy."""
    grown: list[SelfSupervisedEncoder] = []
    for encoder, preprocessor in zip(encoders, data.preprocessors, strict=False):
        like_index = preprocessor.like_history
        grown.append(grow_encoder(encoder, preprocessor.schema) if like_index is None else grown[like_index])
    return grown


def grow_fold_ensemble(ensemble: FoldEnsemble, data: TrainingData, groups: ArrayLike | None) -> FoldEnsemble:
    """A copy, on the CPU, for the vocabularies of `data`. If that has labels, its new entities get folds too."""
    first, *related = [describe_inputs(preprocessor.schema).cardinalities for preprocessor in data.preprocessors]
    static_encoder = ensemble.static_encoder.extend_vocabularies(data.rows)
    static_source_codes = find_source_codes(
        ensemble.static_encoder.cardinalities, static_encoder.cardinalities, STATIC_RARE_CODE
    )
    return replace(
        ensemble,
        folds=_extend_folds(ensemble.folds, data, groups),
        static_encoder=static_encoder,
        networks=[network.grow_vocabularies(first, static_source_codes, related) for network in ensemble.networks],
    )


def _extend_folds(folds: Folds, data: TrainingData, groups: ArrayLike | None) -> Folds:
    if data.labels is None:
        return folds
    if folds.split_type == "time":  # groups don't apply
        return folds.extend_to(data.rows, None)
    return folds.extend_to(data.rows, data.rows.read_entity_groups(groups, data.added_row_count))
