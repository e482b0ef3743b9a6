"""Times as network inputs. The arrays are of `array_module`, which is NumPy or, in an exported graph, PyTorch."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np


def encode_calendar(time: Any, periods: Sequence[float], array_module: ModuleType = np) -> Any:
    """The sine of each cycle's phase, and then each cosine, as float32. A time that is not finite gets zeros."""
    is_finite = array_module.isfinite(time)[:, None]
    cycles = array_module.where(is_finite, time[:, None], 0) / array_module.asarray(np.array(periods, np.float64))
    angle = array_module.asarray(2 * math.pi * (cycles - array_module.floor(cycles)), dtype=array_module.float32)
    return array_module.hstack([array_module.sin(angle), array_module.cos(angle)]) * is_finite


def normalize_durations(durations: Any, unit: float, limit: float, array_module: ModuleType = np) -> Any:
    """Durations as float32 multiples of `unit`, up to `limit`. One that is not finite becomes zero."""
    # An array, since PyTorch's exporter would round a Python number to float32.
    multiples = durations / array_module.asarray(np.array([unit], np.float64))
    multiples = array_module.where(array_module.isfinite(durations), array_module.clip(multiples, None, limit), 0)
    return array_module.asarray(multiples, dtype=array_module.float32)
