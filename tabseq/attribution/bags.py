"""Each row's bag of categories as a sparse matrix. A prediction needs only its products, and so never builds it."""

import math

import numpy as np
from scipy import sparse

from tabseq.features.bag_kernels import collect_increments
from tabseq.features.bag_terms import BagTerms, get_step_entries
from tabseq.features.bags import invert_norms
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset


def compute_bags(schema: Schema, dataset: PointInTimeDataset, indices: np.ndarray, terms: BagTerms) -> sparse.csr_array:
    """The normalized bags of the rows at the ascending `indices`, as (row, term)."""
    bags, squared_norms = _accumulate_terms(schema, dataset, indices, terms)
    return sparse.diags_array(invert_norms(squared_norms)) @ bags


def count_terms(schema: Schema, dataset: PointInTimeDataset, indices: np.ndarray, terms: BagTerms) -> np.ndarray:
    """How many events of each row's history have each term."""
    # Without counters, each occurrence adds the logarithm of two.
    log_counts, _ = _accumulate_terms(schema, dataset, indices, terms.remove_scales().resize_counters(0))
    return np.round(log_counts.toarray() / math.log(2))


def _accumulate_terms(
    schema: Schema, dataset: PointInTimeDataset, indices: np.ndarray, terms: BagTerms
) -> tuple[sparse.csr_array, np.ndarray]:
    entity = dataset.rows.entity[indices]
    values, cell_terms, offsets, squared_norms = collect_increments(
        get_step_entries(dataset.steps),
        entity,
        dataset.starts[indices],
        dataset.ends[indices],
        terms.create_table(schema),
        terms.word_count,
    )
    increments = sparse.csr_array((values, cell_terms, offsets), shape=(len(indices), len(terms)))
    includes_increment = sparse.csr_array(np.tril(entity[:, None] == entity), dtype=np.float64)
    return includes_increment @ increments, squared_norms
