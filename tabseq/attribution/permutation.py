"""Shapley values of a member that can only predict, estimated from one order of its inputs and the reverse."""

import numpy as np

from tabseq.ensemble.member import MemberInputs
from tabseq.ensemble.sklearn_member import SklearnMember

MAX_BATCH_CELLS = 1 << 22


def attribute_estimator(member: SklearnMember, inputs: MemberInputs, reference: MemberInputs) -> np.ndarray:
    """Of shape (row, output, column), for the columns of `score_offsets` and then those of `table`.

    A row's values sum to its score less that of its row of `reference`.
    """
    output_count = inputs.score_offsets.shape[1]
    values = np.hstack([inputs.score_offsets, inputs.table])
    reference_values = np.hstack([reference.score_offsets, reference.table])
    all_columns = np.arange(values.shape[1])[None]
    columns = member.selection.build_matrix(_split_matrix(all_columns, output_count))[0]
    # Each variant has the row's own values in a prefix or in a suffix of `columns`.
    is_prefix = np.zeros((len(columns) + 1, values.shape[1]), bool)
    is_prefix[:, columns] = np.tri(len(columns) + 1, len(columns), -1, dtype=bool)
    is_own_value = np.stack([is_prefix, ~is_prefix])

    contributions = np.zeros((len(inputs), output_count, values.shape[1]))
    batch_size = max(MAX_BATCH_CELLS // is_own_value.size, 1)
    for start in range(0, len(inputs), batch_size):
        rows = slice(start, start + batch_size)
        variants = np.where(is_own_value, values[rows, None, None], reference_values[rows, None, None])
        scores = member.predict_scores(_split_matrix(variants.reshape(-1, values.shape[1]), output_count))
        changes = np.diff(scores.reshape(*variants.shape[:3], output_count), axis=2)
        contributions[rows, :, columns] = (changes[:, 0] - changes[:, 1]).mT / 2
    return np.where((values == reference_values)[:, None], 0, contributions)  # removes rounding errors


def _split_matrix(matrix: np.ndarray, output_count: int) -> MemberInputs:
    score_offsets = matrix[:, :output_count]
    return MemberInputs(matrix[:, output_count:], score_offsets, np.zeros_like(score_offsets))
