"""Makes a fit all or nothing."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Concatenate


def make_atomic[E, **P, T](method: Callable[Concatenate[E, P], T]) -> Callable[Concatenate[E, P], T | E]:
    """Run `method` on a shallow copy of the estimator, and adopt the copy's attributes only if it returns.

    The method must assign new objects to the fitted attributes, and never modify those of an earlier fit in place.
    """

    @wraps(method)
    def call_atomically(estimator: E, /, *args: P.args, **kwargs: P.kwargs) -> T | E:
        working_copy = copy.copy(estimator)
        result = method(working_copy, *args, **kwargs)
        estimator.__dict__ = working_copy.__dict__  # one assignment, which an interrupt can't split
        return estimator if result is working_copy else result

    return call_atomically
