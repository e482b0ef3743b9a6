import numpy as np

from tabseq.reporting.summaries.curves import diagnose_curves
from tabseq.training.job import EvaluationRecord


def diagnose_losses(training_losses, validation_losses):
    losses = zip(training_losses, validation_losses, strict=True)
    records = [EvaluationRecord(step, *pair, learning_rate=0.1) for step, pair in enumerate(losses)]
    return diagnose_curves({"fold 1": records})


def test_converged_curve_gives_no_warning():
    assert diagnose_losses([np.nan, 0.8, 0.7], [1, 0.8, 0.81]) == []


def test_rising_validation_loss_warns_of_overfitting():
    (warning,) = diagnose_losses([np.nan, 0.8, 0.4], [1, 0.8, 0.9])
    assert warning.startswith("Overfitting (fold 1)")


def test_flat_validation_loss_warns_of_no_learning():
    (warning,) = diagnose_losses([np.nan, 0.9], [1, 0.999])
    assert warning.startswith("No learning (fold 1)")


def test_untrained_network_warns_of_no_learning():
    (warning,) = diagnose_losses([], [])
    assert warning.startswith("No learning (fold 1)")
