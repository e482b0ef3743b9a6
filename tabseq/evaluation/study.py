"""Opens the Optuna study of `tune`, which a journal file makes resumable. This module needs the tune extra."""

import json
import os
from pathlib import Path

import optuna
import polars as pl
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from tabseq.errors import InputError
from tabseq.evaluation.study_key import StudyKey

# These two names are in users' study files.
STUDY_NAME = "tabseq"
KEY_ATTRIBUTE = "objective"
JOURNAL_PREFIX = b'{"op_code"'


def open_study(path: str | os.PathLike | None, key: StudyKey, seed: int) -> optuna.Study:
    """Resume the study in `path`, or create it. Without `path`, the study is held in memory."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        study_name=STUDY_NAME,
        storage=_open_journal(os.path.expanduser(path), key) if path else None,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=4),
        load_if_exists=True,
    )
    study.sampler = optuna.samplers.TPESampler(seed=seed + len(study.trials))  # a resumed search must not repeat itself
    study.set_user_attr(KEY_ATTRIBUTE, key)
    return study


def list_finished_trials(study: optuna.Study) -> list[FrozenTrial]:
    """The trial of a killed process stays in the state RUNNING."""
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]


def has_completed_trial(study: optuna.Study) -> bool:
    return bool(study.get_trials(states=[TrialState.COMPLETE]))


def tabulate_trials(study: optuna.Study) -> pl.DataFrame:
    rows = []
    for trial in list_finished_trials(study):
        loss = trial.value if trial.state == TrialState.COMPLETE else None
        rows.append({"trial": trial.number + 1, "loss": loss} | trial.params)
    return pl.DataFrame(rows, infer_schema_length=None)


def _open_journal(filename: str, key: StudyKey) -> JournalStorage:
    """A file that is refused is left unchanged."""
    if os.path.isdir(filename) or not Path(filename).parent.is_dir():
        raise InputError(f"study={filename!r} must be a file in an existing directory.")
    if os.path.isfile(filename):
        _check_journal(filename)
    lock = JournalFileOpenLock(filename)
    storage = JournalStorage(JournalFileBackend(filename, lock))
    if STUDY_NAME in optuna.get_all_study_names(storage):
        _check_key(optuna.load_study(study_name=STUDY_NAME, storage=storage), key, filename)
    lock.acquire()
    try:  # a record that is appended to an incomplete line would corrupt the journal
        os.truncate(filename, Path(filename).read_bytes().rfind(b"\n") + 1)
    finally:
        lock.release()
    return storage


def _check_journal(filename: str) -> None:
    """Only the last line may be incomplete, as after a crash or a full disk."""
    with open(filename, "rb") as file:
        if file.read(len(JOURNAL_PREFIX)) not in (b"", JOURNAL_PREFIX):
            raise InputError(f"study={filename!r} is not a study file, and was left unchanged. Choose a new path.")
        file.seek(0)
        for line_number, line in enumerate(file, 1):
            if line.endswith(b"\n") and not _is_journal_record(line):
                raise InputError(
                    f"study={filename!r} is corrupt at line {line_number}, and was left unchanged. Delete the lines "
                    "from there on, or choose a new path."
                )


def _is_journal_record(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.startswith(JOURNAL_PREFIX)


def _check_key(study: optuna.Study, key: StudyKey, filename: str) -> None:
    stored_key = study.user_attrs.get(KEY_ATTRIBUTE)
    if stored_key == key or not study.trials:
        return
    if stored_key is None:
        raise InputError(
            f"study={filename!r} is from an earlier tabseq, which didn't record its objective. Choose a new path."
        )
    changed_names = [name for name, digest in key.items() if stored_key.get(name) != digest]
    raise InputError(
        f"study={filename!r} was created with other rows, labels or events, or another objective. "
        f"These differ: {', '.join(changed_names)}. Choose a new path."
    )
