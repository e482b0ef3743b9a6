"""The minimizer against known optima."""

import numpy as np
import pytest

from tabseq.ensemble.lbfgs import minimize_cost


@pytest.mark.parametrize("scale", [0.1, 1.0, 1e6])
def test_ridge_solution_matches_normal_equations(scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 20))
    y = rng.normal(size=(60, 2))

    def compute_cost(weights):
        errors = X @ weights - y
        return scale * (np.sum(errors**2) + np.sum(weights**2)), 2 * scale * (X.T @ errors + weights)

    expected = np.linalg.solve(X.T @ X + np.eye(20), X.T @ y)
    np.testing.assert_allclose(minimize_cost(compute_cost, np.zeros((20, 2))), expected, atol=0.01)


def test_optimal_start_is_unchanged():
    assert minimize_cost(lambda x: (np.sum(x**2), 2 * x), np.zeros(3)).tolist() == [0, 0, 0]
