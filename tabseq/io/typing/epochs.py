"""Detects numeric times that count from 1970 in different units, which would make every event seem old or new."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tabseq.errors import InputError

_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SECONDS_PER_DAY = 86_400.0
_MIN_EPOCH_SECONDS = 631_152_000  # 1990
_MAX_EPOCH_SECONDS = 4_102_444_800  # 2100


class _Epoch(NamedTuple):
    label: str
    value: float
    unit: str


def check_epoch_units(ranges: Mapping[str, tuple[float, float]]) -> None:
    """Raises `InputError` if epochs differ in unit. `ranges` maps labels to the (min, max) of numeric times."""
    epochs = [epoch for label, bounds in ranges.items() for epoch in _find_epochs(label, bounds)]
    for epoch in epochs:
        first = epochs[0]
        if epoch.unit != first.unit:
            subject = "it also" if epoch.label == first.label else epoch.label[:1].lower() + epoch.label[1:]
            raise InputError(
                f"{first.label} holds {first.value:.0f}, which is a time in {first.unit} since 1970, "
                f"but {subject} holds {epoch.value:.0f}, which is in {epoch.unit}. Convert them to one unit."
            )


def find_day_length(bounds: tuple[float, float]) -> float | None:
    """A day in the unit of numeric times with this (min, max). None unless they count from 1970."""
    epochs = _find_epochs("", bounds)
    return _SECONDS_PER_DAY * _UNITS_PER_SECOND[epochs[0].unit] if epochs else None


def _find_epochs(label: str, bounds: tuple[float, float]) -> list[_Epoch]:
    """Empty if either bound is no plausible date, as with a counter."""
    epochs = []
    for value in bounds:
        if _is_sentinel(value):
            continue
        unit = _find_unit(value)
        if unit is None:
            return []
        epochs.append(_Epoch(label, value, unit))
    return epochs


def _find_unit(value: float) -> str | None:
    for unit, scale in _UNITS_PER_SECOND.items():
        if _MIN_EPOCH_SECONDS <= value / scale <= _MAX_EPOCH_SECONDS:
            return unit
    return None


def _is_sentinel(value: float) -> bool:
    """Whether `value` stands for "after everything": infinity, 1e18, 999999999999 or 2**63 - 1."""
    if not math.isfinite(value):
        return True
    if value < _MIN_EPOCH_SECONDS:
        return False
    return any(float(f"{number:.0e}") == number or math.frexp(number)[0] == 0.5 for number in (value, value + 1))
