"""A fit that is interrupted resumes from its checkpoint."""

import numpy as np
import pytest

import tabseq
from synthetic_logs import compute_output, create_model, make_log, make_rows, wrap_log
from tabseq.training import checkpoint
from tabseq.training.optimizer import Optimizer

LOG = make_log(0)
X, Y = make_rows(0)
TRAINING = tabseq.Training(folds=2, epochs=40, patience=99)


def fit_and_count_updates(y=Y, max_updates=np.inf, **arguments):
    """The model's output and its number of updates. The fit is interrupted after `max_updates`."""
    calls = []  # appending is atomic, and networks train in threads
    apply_gradient = Optimizer.apply_gradient

    def count_and_apply_gradient(*args, **kwargs):
        calls.append(None)
        if len(calls) > max_updates:
            raise KeyboardInterrupt
        return apply_gradient(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "apply_gradient", count_and_apply_gradient)
        model = create_model("SequenceEncoder", wrap_log(LOG), training=TRAINING, **arguments).fit(X, y)
    return compute_output(model, X), len(calls)


def test_interrupted_fit_resumes_to_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    expected, total_updates = fit_and_count_updates()
    max_updates = total_updates * 2 // 3
    with pytest.raises(KeyboardInterrupt):
        fit_and_count_updates(max_updates=max_updates, checkpoint=tmp_path)

    resumed, remaining_updates = fit_and_count_updates(checkpoint=tmp_path)
    np.testing.assert_array_equal(resumed, expected)
    assert 0 < remaining_updates < max_updates

    _, unseeded_updates = fit_and_count_updates(checkpoint=tmp_path, random_state=None)
    assert unseeded_updates == 0
    _, relabeled_updates = fit_and_count_updates(np.append(1 - Y[0], Y[1:]), checkpoint=tmp_path)
    assert relabeled_updates == total_updates, "other labels must restart training"
