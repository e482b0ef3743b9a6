"""L-BFGS for smooth convex costs, without BLAS.

SciPy's version calls a multithreaded BLAS on every long vector. From parallel tasks, that takes several times the CPU
time, and its result depends on the number of cores.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

MAX_ITERATIONS = 30
MAX_BACKTRACKS = 20
BACKTRACK_FACTOR = 0.3
SUFFICIENT_DECREASE = 1e-4  # the constant of the Armijo condition
RELATIVE_TOLERANCE = 1e-4  # of the cost's decrease in one iteration
CORRECTION_COUNT = 5

type CostFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]  # returns the cost and its gradient
type Correction = tuple[np.ndarray, np.ndarray, float]  # a step, the change of the gradient, and their product


def _compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.einsum("i,i", left.ravel(), right.ravel()))


def _compute_direction(gradient: np.ndarray, corrections: deque[Correction]) -> np.ndarray:
    """The two-loop recursion. Without corrections, the steepest descent, of at most unit length."""
    direction = -gradient
    if not corrections:
        return direction / max(1, _compute_dot(gradient, gradient) ** 0.5)
    coefficients = []
    for step, change, curvature in reversed(corrections):
        coefficients.append(_compute_dot(step, direction) / curvature)
        direction -= coefficients[-1] * change
    _, change, curvature = corrections[-1]
    direction *= curvature / _compute_dot(change, change)
    for (step, change, curvature), coefficient in zip(corrections, reversed(coefficients), strict=True):
        direction += (coefficient - _compute_dot(change, direction) / curvature) * step
    return direction


def minimize_cost(compute_cost: CostFunction, initial: np.ndarray) -> np.ndarray:
    """The parameters, of the shape of `initial`, after at most `MAX_ITERATIONS`."""
    parameters = initial
    cost, gradient = compute_cost(parameters)
    corrections: deque[Correction] = deque(maxlen=CORRECTION_COUNT)
    for iteration in range(MAX_ITERATIONS):
        step = _compute_direction(gradient, corrections)
        for _ in range(MAX_BACKTRACKS):
            new_cost, new_gradient = compute_cost(parameters + step)
            if new_cost <= cost + SUFFICIENT_DECREASE * _compute_dot(gradient, step):
                break
            step *= BACKTRACK_FACTOR
        else:
            break
        parameters = parameters + step
        if iteration and cost - new_cost <= RELATIVE_TOLERANCE * cost:  # the first step's length is arbitrary
            break
        change = new_gradient - gradient
        curvature = _compute_dot(step, change)
        if curvature > 0:
            corrections.append((step, change, curvature))
        cost = new_cost
        gradient = new_gradient
    return parameters
