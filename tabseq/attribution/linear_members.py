"""The exact contributions of the anchors, the bag of categories and the probe.

Each function returns an array of shape (row, output, feature).
"""

from collections.abc import Sequence

import numpy as np

from tabseq.attribution.catalog import FeatureCatalog
from tabseq.attribution.inputs import ExplanationInputs
from tabseq.attribution.occlusion import read_variants, split_by_column
from tabseq.ensemble.vector_probe import VectorProbe
from tabseq.features.anchor import LinearAnchor
from tabseq.features.bags import BagModel
from tabseq.features.lag_spec import LagFeature
from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import LAGS, VECTOR
from tabseq.sequences.rows import Rows
from tabseq.splitting import Folds


def compute_fold_weights(folds: Folds, rows: Rows) -> np.ndarray:
    """Each fold's weight in each row's score, as (row, fold)."""
    indicators = np.broadcast_to(np.eye(folds.count)[:, None], (folds.count, len(rows), folds.count))
    return folds.combine_outputs(rows, indicators)


def add_contributions(total: np.ndarray, feature_indices: Sequence[int] | np.ndarray, values: np.ndarray) -> None:
    """Add the last axis of `values` to those features of `total`, which may repeat."""
    np.add.at(total.T, np.asarray(feature_indices, np.int64), values.T)


def compute_secants(output_changes: np.ndarray, input_changes: np.ndarray) -> np.ndarray:
    """Their ratio, which passes the contributions to a function's input on to its output; zero without a change."""
    return output_changes / np.where(input_changes == 0, np.inf, input_changes)


def attribute_anchors(
    anchors: list[LinearAnchor],
    folds: Folds,
    lag_features: list[LagFeature],
    inputs: ExplanationInputs,
    catalog: FeatureCatalog,
) -> np.ndarray:
    """Against the typical values that fill an empty history. Its one output stands for all."""
    total = np.zeros((len(inputs.rows), 1, len(catalog)))
    for anchor, row_weights in zip(anchors, compute_fold_weights(folds, inputs.rows).T, strict=True):
        values = inputs.blocks[LAGS][:, anchor.columns]
        reference = np.array([[lag_features[column].fill_value for column in anchor.columns]])
        terms = (values - reference) * anchor.coefficients
        if anchor.floor is not None:  # the raw score is a logarithm
            score_changes = anchor.convert_terms(values) - anchor.convert_terms(reference)
            terms *= compute_secants(score_changes, terms.sum(1, keepdims=True))
        add_contributions(total, catalog.lag_indices[anchor.columns], (row_weights[:, None] * terms)[:, None])
    return total


def attribute_bags(model: BagModel, inputs: ExplanationInputs, catalog: FeatureCatalog) -> np.ndarray:
    """Against an empty bag."""
    assert inputs.bags is not None
    cells = inputs.bags.tocoo()
    fold_weights = compute_fold_weights(model.folds, inputs.rows)
    term_weights = np.einsum("cf,cfo->co", fold_weights[cells.row], model.weights[cells.col])
    total = np.zeros((len(inputs.rows), term_weights.shape[1], len(catalog)))
    total[cells.row, :, np.take(catalog.term_indices, cells.col)] = (
        model.score_scale * cells.data[:, None] * term_weights
    )
    return total


def attribute_probe(
    probe: VectorProbe, schemas: list[Schema], inputs: ExplanationInputs, catalog: FeatureCatalog
) -> np.ndarray:
    """Against standardized inputs of zero. The part of each history's vector is traced on to its log's columns."""
    limit = probe.input_limit
    vectors = [
        read_variants(blocks, VECTOR, schema).clip(-limit, limit)
        for blocks, schema in zip(inputs.histories, schemas, strict=True)
    ]
    numbers = probe.static_encoder.encode_numbers(inputs.rows).clip(-limit, limit)
    weights = np.einsum("rf,fio->roi", compute_fold_weights(probe.folds, inputs.rows), probe.weights)
    *vector_weights, number_weights = np.split(weights, np.cumsum([vector.shape[-1] for vector in vectors]), axis=-1)
    total = np.zeros((*weights.shape[:2], len(catalog)))
    for history, variants, history_weights in zip(catalog.histories, vectors, vector_weights, strict=True):
        add_contributions(total, history.sequences, split_by_column(history_weights @ variants.mT))
    add_contributions(total, catalog.find_number_indices(probe.static_encoder), number_weights * numbers[:, None])
    return total
