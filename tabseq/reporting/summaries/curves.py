"""Training and validation losses, and the problems that they indicate."""

from dataclasses import asdict

import polars as pl

from tabseq.estimators.training_run import LossHistory
from tabseq.training.job import EvaluationRecord

# Both are relative changes of the validation loss.
MIN_IMPROVEMENT = 0.01  # from its first value to its lowest
MAX_DEGRADATION = 0.05  # from its lowest value to its last


def tabulate_curves(history: LossHistory) -> pl.DataFrame:
    rows = []
    for name, records in history.items():
        rows += [{"network": name} | asdict(record) for record in records]
    return pl.DataFrame(rows)


def diagnose_curves(history: LossHistory) -> list[str]:
    """A warning for the networks that did not learn, and one for those that overfitted."""
    stagnant_names = [name for name, records in history.items() if _is_stagnant(records)]
    overfitted_names = [name for name in history if name not in stagnant_names and _is_overfitted(history[name])]
    warnings = []
    if stagnant_names:
        warnings.append(
            f"No learning ({', '.join(stagnant_names)}): the validation loss fell by less than {MIN_IMPROVEMENT:.0%}. "
            "The history may not predict the target, or training was too short. Check the cutoffs and max_seconds."
        )
    if overfitted_names:
        warnings.append(
            f"Overfitting ({', '.join(overfitted_names)}): the validation loss rose while the training loss fell. The "
            "weights with the lowest validation loss were kept. Try more entities, more dropout or fewer units."
        )
    return warnings


def _find_best_record(records: list[EvaluationRecord]) -> EvaluationRecord:
    return min(records, key=lambda record: record.held_out_loss)


def _is_stagnant(records: list[EvaluationRecord]) -> bool:
    if not records:
        return True
    initial_loss = records[0].held_out_loss
    return initial_loss - _find_best_record(records).held_out_loss < MIN_IMPROVEMENT * abs(initial_loss)


def _is_overfitted(records: list[EvaluationRecord]) -> bool:
    best = _find_best_record(records)
    last = records[-1]
    has_degraded = last.held_out_loss - best.held_out_loss > MAX_DEGRADATION * abs(best.held_out_loss)
    return has_degraded and last.training_loss < best.training_loss
