"""Reads several histories for a fit: the first as `read_training_data` does, and the others for its rows."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tabseq.errors import InputError
from tabseq.io.events import Events, Logs, detach_sources, get_named_logs
from tabseq.io.formats import TableFormat
from tabseq.io.frames import Frame, wrap_with_index
from tabseq.io.histories import HistoryLogs, declare_keys_categorical, group_histories, match_like_logs
from tabseq.io.log_scanner import open_logs
from tabseq.io.shared_sources import name_sources, open_shared_sources
from tabseq.io.types import TimeType
from tabseq.io.whole_log import read_log_columns
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.cutoffs import Cutoff
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.entity_ids import check_entity_ids
from tabseq.sequences.histories import HistoryReader, get_related_cutoff
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.profile import Profile
from tabseq.sequences.row_reading import open_row_reader
from tabseq.sequences.static_columns import RelatedColumns
from tabseq.sequences.training_data import (
    ColumnChooser,
    RelatedData,
    TrainingData,
    allow_text_in_empty_columns,
    check_pretrained_log,
    include_replay_rows,
    read_further_training_data,
    read_training_data,
    read_visible_steps,
)
from tabseq.sequences.volume.guard import VolumeGuard
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Training


def read_histories(
    events: Logs,
    X: Frame,
    cutoff: Cutoff,
    labels: Labels | None,
    training: Training,
    read_all_static: bool = True,
    requires_events: bool = True,
    pretrained: Sequence[Preprocessor] = (),
    watermarks: Sequence[Watermarks] = (),
    choose_columns: ColumnChooser | None = None,
) -> TrainingData:
    """`read_training_data` for any number of keys. `pretrained` and `watermarks` are per history, or empty."""
    if pretrained:
        events = HistoryReader(list(pretrained)).resolve_events(events)
    histories = _group_several_histories(events, X)
    if pretrained:
        _check_pretrained_histories(pretrained, histories or [HistoryLogs((), get_named_logs(events))])
    read_first_history = partial(
        read_training_data,
        X=X,
        cutoff=cutoff,
        labels=labels,
        training=training,
        read_all_static=read_all_static,
        requires_events=requires_events,
        pretrained=pretrained[0] if pretrained else None,
        watermarks=watermarks[0] if watermarks else None,
        choose_columns=choose_columns,
    )
    if not histories:
        data = read_first_history(events)
        logs = get_named_logs(events)
        return _record_sources(data, name_sources(logs)) if len(logs) > 1 else data

    logs = declare_keys_categorical({name: log for history in histories for name, log in history.logs.items()})
    with open_shared_sources(logs, {}, {}) as opened_logs:
        parts = [{name: opened_logs[name] for name in history.logs} for history in histories]
        related_columns = RelatedColumns(
            keys=[name for history in histories[1:] for name in history.row_columns],
            log_keys=[name for log in logs.values() for name in log.key.log_columns],
            fields=[] if choose_columns else [name for log in opened_logs.values() for name in read_log_columns(log)],
        )
        data = read_first_history(parts[0], related_columns=related_columns)
        for index, part in enumerate(parts[1:], 1):
            if pretrained:
                check_pretrained_log(pretrained[index], part, X, get_related_cutoff(cutoff), names_single_log=False)
            own_logs = {name: logs[name] for name in part}
            like_candidates = [] if choose_columns else data.preprocessors  # like histories may read other columns
            fitted = pretrained[index] if pretrained else _copy_like_preprocessor(like_candidates, logs, own_logs)
            own_watermarks = watermarks[index] if watermarks else None
            related = read_related_data(
                part,
                X,
                cutoff,
                data,
                fitted,
                requires_events,
                own_watermarks,
                choose_columns=choose_columns,
                log_keys=related_columns.log_keys,
            )
            data = replace(data, related=[*data.related, related])
    return _record_sources(data, name_sources(logs))


def read_further_histories(
    preprocessors: list[Preprocessor],
    events: Logs,
    X: Frame,
    cutoff: Cutoff,
    labels: Labels | None,
    training: Training,
    watermarks: Sequence[Watermarks | None],
    requires_events: bool = True,
) -> TrainingData:
    """`read_further_training_data` for any number of keys. `preprocessors` and `watermarks` are per history."""
    with HistoryReader(preprocessors).open_histories(events) as parts:
        data = read_further_training_data(
            preprocessors[0], parts[0], X, cutoff, labels, training, watermarks[0], requires_events
        )
        for fitted, part, own_watermarks in zip(preprocessors[1:], parts[1:], watermarks[1:], strict=True):
            related = read_related_data(
                part, X, cutoff, data, fitted, requires_events, own_watermarks, fitted.row_format
            )
            extended = replace(fitted, schema=related.preprocessor.schema, profile=related.preprocessor.profile)
            data = replace(data, related=[*data.related, replace(related, preprocessor=extended)])
    return data


def _group_several_histories(events: Logs, X: Frame) -> list[HistoryLogs]:
    """Empty if there is only one."""
    if len(get_named_logs(events)) == 1:
        return []
    histories = group_histories(events, [str(name) for name in wrap_with_index(X).columns])
    return histories if len(histories) > 1 else []


def _check_pretrained_histories(pretrained: Sequence[Preprocessor], histories: list[HistoryLogs]) -> None:
    expected_names = [list(preprocessor.logs) for preprocessor in pretrained]
    names = [list(history.logs) for history in histories]
    if names != expected_names and max(len(names), len(expected_names)) > 1:
        raise InputError(
            f"pretrained= has the histories {expected_names}, but events= and X give {names}. Pass the same logs, "
            "with the same keys."
        )


def _copy_like_preprocessor(
    preprocessors: list[Preprocessor], logs: Mapping[str, Events], own_logs: dict[str, Events]
) -> Preprocessor | None:
    """For the history of `own_logs`, that of an earlier one that has the same logs under another column of X."""
    for like_index, preprocessor in enumerate(preprocessors):
        new_names = match_like_logs({name: logs[name] for name in preprocessor.logs}, own_logs)
        if new_names:
            tables = {new_names[name]: table for name, table in preprocessor.log_format.tables.items()}
            return replace(
                preprocessor,
                schema=preprocessor.schema.rename_logs(new_names),
                logs=detach_sources(own_logs),
                log_format=replace(preprocessor.log_format, tables=dict(sorted(tables.items()))),
                like_history=like_index,
            )
    return None


def read_related_data(
    logs: Logs,
    X: Frame,
    cutoff: Cutoff,
    data: TrainingData,
    fitted: Preprocessor | None,
    requires_events: bool,
    watermarks: Watermarks | None = None,
    row_format: TableFormat | None = None,
    choose_columns: ColumnChooser | None = None,
    log_keys: Sequence[str] = (),
) -> RelatedData:
    """One related history, for the rows of `data.dataset`.

    Args:
        fitted: The logs are read as this one reads them. Of its schema, only the vocabularies change.
        watermarks: Of `fitted`, if training is to replay its entities.
        row_format: That of an earlier fit's X; by default, it is inferred.
        log_keys: The key columns of all of the model's logs.
    """
    like_history = fitted.like_history if fitted else None
    with ExitStack() as stack:
        scanner = stack.enter_context(fitted.open_log(logs) if fitted else open_logs(logs))
        cutoff = get_related_cutoff(cutoff)
        row_reader = stack.enter_context(open_row_reader(X, logs, cutoff, scanner.get_format(), row_format))
        row_table = row_reader.read_keys().select_rows(data.dataset.rows.position)
        rows = row_table.sort_rows(scanner.has_daily_visibility)
        scanner.restrict_to_rows(rows)
        if scanner.time_type is not None:
            check_entity_ids(scanner, rows.entity_ids)
        if fitted and watermarks:
            rows = include_replay_rows(fitted, scanner, logs, row_table, watermarks)
        if choose_columns:
            columns = choose_columns(scanner)
        else:
            columns = fitted.schema.columns if fitted else scanner.infer_columns(names_single_log=False)

        def fit_schema(sample: pl.DataFrame, time_type: TimeType) -> Schema:
            if fitted is None:
                schema = Schema.fit(columns, time_type, sample, rows.cutoff[rows.last_rows])
                return schema.clear_large_key_vocabularies(log_keys)
            if like_history is None:
                return fitted.schema.extend_vocabularies(sample)
            return fitted.schema.copy_vocabularies(data.preprocessors[like_history].schema)

        schema, dataset = read_visible_steps(scanner, rows, columns, fit_schema, requires_events)
        if fitted is None:
            schema = schema.include_rare_values(dataset.steps.values)
        guard = VolumeGuard.fit(scanner, data.rows.cutoff, dataset.steps.time)
    preprocessor = Preprocessor(
        schema=schema,
        static_roles={},
        shared_columns={},
        profile=Profile.fit(schema, dataset.steps),
        logs=detach_sources(logs),
        log_extent=None,
        log_format=fitted.log_format if fitted else allow_text_in_empty_columns(scanner.get_format(), schema),
        row_format=row_reader.table.get_format(),
        like_history=like_history,
    )
    if watermarks is None:
        return RelatedData(preprocessor, dataset, volume_guard=guard)
    own_rows = rows[np.flatnonzero(rows.position < len(data.dataset.rows))]
    return RelatedData(preprocessor, PointInTimeDataset(own_rows, dataset.steps), replay_rows=rows, volume_guard=guard)


def _record_sources(data: TrainingData, source_names: Mapping[str, str]) -> TrainingData:
    def update_preprocessor(preprocessor: Preprocessor) -> Preprocessor:
        return replace(preprocessor, source_names={name: source_names[name] for name in preprocessor.logs})

    return data.map_preprocessors(update_preprocessor)
