"""Compiles Numba kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_kernel(*signature: Any, **options: Any) -> Callable[[Callable], Callable]:
    """A decorator like `numba.njit`. The kernel releases the GIL, and is cached on disk where that is possible."""

    def compile_function(function: Callable) -> Callable:
        try:
            return njit(*signature, nogil=True, cache=True, **options)(function)
        except RuntimeError:  # neither the package nor the user's cache directory is writable
            return njit(*signature, nogil=True, **options)(function)

    return compile_function
