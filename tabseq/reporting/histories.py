"""Reads each history that a report describes. Ids of different keys are never compared with each other."""

from collections.abc import Iterator
from typing import NamedTuple

from tabseq.estimators.base import Estimator
from tabseq.io.events import Logs, get_named_logs
from tabseq.io.frames import Frame
from tabseq.io.histories import declare_keys_categorical, group_histories
from tabseq.io.shared_sources import open_shared_sources
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.histories import get_related_cutoff
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.training_data import read_training_data
from tabseq.settings import Training


class HistoryData(NamedTuple):
    preprocessor: Preprocessor
    dataset: PointInTimeDataset


def iterate_unfitted_histories(events: Logs) -> Iterator[HistoryData]:
    """Without X, only logs whose keys have the same names are one history."""
    logs = declare_keys_categorical(get_named_logs(events))
    histories = group_histories(events, [name for log in logs.values() for name in log.key.row_columns])
    with open_shared_sources(logs, {}, {}) as opened_logs:
        for history in histories:
            part = {name: opened_logs[name] for name in history.logs}
            data = read_training_data(part, X=None, cutoff=None, labels=None, training=Training())
            dataset = data.dataset if data.is_complete else data.preprocessor.read_dataset(part)
            yield HistoryData(data.preprocessor, dataset)


def iterate_fitted_histories(
    model: Estimator, events: Logs, first_dataset: PointInTimeDataset, X: Frame | None, cutoff: Cutoff
) -> Iterator[HistoryData]:
    """The histories after the first are read one at a time."""
    reader = model.create_reader()
    first, *related = reader.preprocessors
    yield HistoryData(first, first_dataset)
    with reader.open_histories(events) as parts:
        for preprocessor, logs in zip(related, parts[1:], strict=True):
            yield HistoryData(preprocessor, preprocessor.read_dataset(logs, X, get_related_cutoff(cutoff)))


def read_first_entities(model: Estimator, events: Logs) -> PointInTimeDataset:
    """The first history, with one row for each entity of its logs."""
    reader = model.create_reader()
    with reader.open_histories(events) as parts:
        return reader.preprocessors[0].read_dataset(parts[0])
