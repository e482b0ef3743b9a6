"""Limits the few labels that lie far beyond all others, such as 9999 among counts below 40."""

from dataclasses import replace

import numpy as np

from tabseq.errors import emit_warning
from tabseq.preprocess.labels import Labels

MIN_GAP_RATIO = 10  # between an outlier's distance from the median and that of every ordinary label
MAX_OUTLIER_FRACTION = 0.01
MAX_OUTLIER_COUNT = 20  # more rows than this may be a segment that a model can learn
MIN_VARIED_ROW_COUNT = 50  # with fewer labels apart from the median, a gap says little


def clip_outlier_labels(labels: Labels) -> Labels:
    """One such label would otherwise decide the mean, and thereby every prediction."""
    if not labels.target.is_regression or not labels.target.loss.is_smooth:
        return labels
    y = labels.y[labels.weights > 0]
    median = np.median(y)
    distances = np.sort(np.abs(y - median))
    varied_count = np.count_nonzero(distances)
    if varied_count < MIN_VARIED_ROW_COUNT:
        return labels
    tail = distances[-1 - int(np.clip(MAX_OUTLIER_FRACTION * varied_count, 1, MAX_OUTLIER_COUNT)) :]
    gaps = np.flatnonzero(tail[1:] > MIN_GAP_RATIO * tail[:-1])
    if not len(gaps):
        return labels
    is_ordinary = np.abs(y - median) <= tail[gaps[0]]
    minimum = y[is_ordinary].min()
    maximum = y[is_ordinary].max()
    emit_warning(
        f"y has {np.count_nonzero(~is_ordinary)} label(s), such as {y[~is_ordinary][0]:g}, far outside the range of "
        f"all others, {minimum:g} to {maximum:g}. They are limited to that range for training."
    )
    return replace(labels, y=labels.y.clip(minimum, maximum))
