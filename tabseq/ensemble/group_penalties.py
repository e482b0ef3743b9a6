"""A ridge penalty for each group of columns, from the evidence of a Gaussian linear model (MacKay, 1992).

Most groups of a general-purpose vector are irrelevant to any one label. With a shared penalty, they would add noise.
"""

import numpy as np

ITERATION_COUNT = 15
PRIOR_EXPLAINED_FRACTION = 0.15  # of the label's variance, by all groups together
PRIOR_COLUMN_COUNT = 1.0  # the weight of that prior in a group, as a number of well-determined coefficients
MIN_VARIANCE = 1e-3  # of a group's columns, and of the noise relative to the label


def estimate_group_penalties(
    inputs: np.ndarray, groups: np.ndarray, y_true: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Per column of `inputs`. `groups` numbers each column's group, and `y_true` must vary."""
    weights = weights * weights.sum() / (weights @ weights)  # they sum to the effective number of rows
    row_count = weights.sum()
    output_count = y_true.shape[1]
    inputs, y_true = (
        np.sqrt(weights)[:, None] * (values - np.average(values, 0, weights)) for values in (inputs, y_true)
    )
    y_true /= np.sqrt(np.sum(y_true**2) / (row_count * output_count))
    gram = inputs.T @ inputs
    moments = inputs.T @ y_true
    group_variances = np.bincount(groups, gram.diagonal() / row_count).clip(MIN_VARIANCE)
    prior_variances = PRIOR_EXPLAINED_FRACTION / len(group_variances) / group_variances  # of a group's coefficients
    penalties = 1 / prior_variances[groups]
    for _ in range(ITERATION_COUNT):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients = inverse @ moments
        determined_fractions = 1 - penalties * inverse.diagonal()
        squared_sums = np.bincount(groups, np.mean(coefficients**2, 1)) + PRIOR_COLUMN_COUNT * prior_variances
        variances = squared_sums / (np.bincount(groups, determined_fractions) + PRIOR_COLUMN_COUNT)
        residual_sum = row_count - np.sum(coefficients * (2 * moments - gram @ coefficients)) / output_count
        noise_variance = residual_sum / max(row_count - determined_fractions.sum(), 1)
        penalties = max(noise_variance, MIN_VARIANCE) / variances[groups]
    return penalties
