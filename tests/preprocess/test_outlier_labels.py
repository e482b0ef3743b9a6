import numpy as np
import pytest

import tabseq
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.outlier_labels import clip_outlier_labels

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(20, 1000).astype(float)


def clip_labels(y):
    return clip_outlier_labels(Labels.from_arguments(y, None, len(y), "regression")).y


@pytest.mark.parametrize("outliers", [[9999], [-9999], [999, 1e9, -999]])
def test_isolated_labels_are_limited_to_range_of_others(outliers):
    with pytest.warns(tabseq.TabseqWarning, match=f"y has {len(outliers)} label"):
        y = clip_labels(np.append(COUNTS, outliers))
    np.testing.assert_array_equal(y, np.append(COUNTS, np.clip(outliers, COUNTS.min(), COUNTS.max())))


@pytest.mark.parametrize(
    "y",
    [
        RNG.lognormal(0, 2, 5000),
        np.append(np.zeros(5000), RNG.lognormal(8, 1, 10)),
        np.append(COUNTS, np.full(30, 9999)),
    ],
    ids=["heavy tail", "rare claims", "segment"],
)
def test_skewed_labels_are_unchanged(y):
    np.testing.assert_array_equal(clip_labels(y), y)
