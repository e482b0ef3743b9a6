"""Numeric times that count from 1970 must share a unit."""

import math

import pytest

from tabseq import InputError
from tabseq.io.typing.epochs import check_epoch_units

START = 1_735_689_600
SECONDS = (START, START + 10**6)


@pytest.mark.parametrize(("scale", "unit"), [(1e3, "milliseconds"), (1e6, "microseconds"), (1e9, "nanoseconds")])
def test_different_units_are_refused(scale, unit):
    with pytest.raises(InputError, match=f"The log holds {START}.* in seconds.*the cutoff holds.* in {unit}"):
        check_epoch_units({"The log": SECONDS, "The cutoff": (START * scale, math.inf)})
    with pytest.raises(InputError, match=f"it also holds.* in {unit}"):
        check_epoch_units({"The log": (START, START * scale)})


@pytest.mark.parametrize("sentinel", [math.inf, 1e18, 2e12, 999_999_999_999, 2**61, 2**63 - 1])
def test_sentinel_does_not_count_as_epoch(sentinel):
    assert check_epoch_units({"The log": SECONDS, "The cutoff": (START, sentinel)}) is None


@pytest.mark.parametrize("bounds", [(0, START * 1000), (-math.inf, 5), (math.nan, math.nan)])
def test_counter_does_not_count_as_epoch(bounds):
    assert check_epoch_units({"The log": bounds, "The cutoff": SECONDS}) is None
