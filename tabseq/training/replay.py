"""Mixes old steps and rows into the new ones of `partial_fit`, so that the networks don't forget them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabseq.nn.batch import Batch
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.labels import Labels
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.rows import Rows
from tabseq.sequences.training_data import TrainingData
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Training
from tabseq.splitting import limit_segment_length, select_validation_segments
from tabseq.training.job import TrainingJob
from tabseq.training.pretraining import create_pretraining_loss
from tabseq.training.segments import Segments, split_into_segments
from tabseq.training.windows import WARMUP_DIVISOR, Windows


def _get_step_watermarks(dataset: PointInTimeDataset, watermarks: Watermarks) -> np.ndarray:
    """Per step, the watermark of its entity. Earlier fits saw the steps before it."""
    return watermarks.get_times(dataset.rows.entity_hashes)[dataset.steps.entity]


def add_replayed_rows(data: TrainingData, watermarks: Sequence[Watermarks], replay: float, seed: int) -> TrainingData:
    """For each labelled row of `data.dataset`, add `replay` rows whose cutoffs lie in the old part of each history.

    Each copies the static columns and the idle times of a random labelled row. Its label is NaN, for which the loss
    substitutes the network's prediction from before the update. Any inputs suit that target, so each history's entity
    and cutoff are drawn independently.

    Args:
        watermarks: One for each history.
    """
    dataset = data.dataset
    labels = data.dataset_labels
    assert labels is not None
    labelled_rows = np.flatnonzero(labels.weights)
    if not len(labelled_rows):
        return data
    rng = np.random.default_rng(seed)
    row_count = round(replay * len(labelled_rows))
    last_steps = _draw_old_steps(dataset, watermarks[0], row_count, rng)
    if last_steps is None:
        return data

    template_rows = rng.choice(labelled_rows, row_count)
    rows = _append_rows(dataset, watermarks[0], template_rows, last_steps)
    order = _sort_rows(rows)
    new_indices = np.argsort(order)
    related_data = []
    for related, own_watermarks in zip(data.related, watermarks[1:], strict=True):
        own_templates = np.argsort(related.dataset.rows.position)[template_rows]
        own_last_steps = _draw_old_steps(related.dataset, own_watermarks, row_count, rng)
        own_rows = _append_rows(related.dataset, own_watermarks, own_templates, own_last_steps)
        positions = np.append(related.dataset.rows.position, np.arange(len(dataset.rows), len(rows)))
        own_rows = replace(own_rows, position=new_indices[positions])[_sort_rows(own_rows)]
        related_data.append(replace(related, dataset=PointInTimeDataset(own_rows, related.dataset.steps)))
    all_labels = Labels(
        target=labels.target,
        y=np.append(labels.y, np.full(row_count, np.nan)),
        weights=np.append(labels.weights, np.ones(row_count)),
    )
    dataset = PointInTimeDataset(rows[order], dataset.steps)
    return replace(data, rows=dataset.rows, dataset=dataset, labels=all_labels[order], related=related_data)


def _append_rows(
    dataset: PointInTimeDataset, watermarks: Watermarks, template_rows: np.ndarray, last_steps: np.ndarray | None
) -> Rows:
    """The dataset's rows and copies of `template_rows`, whose cutoffs follow `last_steps` unless that is None."""
    rows = dataset.rows[np.append(np.arange(len(dataset.rows)), template_rows)]
    if last_steps is None:
        return rows
    entity = dataset.steps.entity[last_steps]
    idle_times = np.nan_to_num(dataset.idle_times[template_rows], posinf=0)
    cutoffs = np.nextafter(dataset.steps.time[last_steps] + idle_times, np.inf)
    cutoffs = cutoffs.clip(max=watermarks.get_times(rows.entity_hashes[entity]))
    return replace(rows, entity=np.append(dataset.rows.entity, entity), cutoff=np.append(dataset.rows.cutoff, cutoffs))


def _sort_rows(rows: Rows) -> np.ndarray:
    return np.lexsort((rows.order, rows.visible_before, rows.entity))


def _draw_old_steps(
    dataset: PointInTimeDataset, watermarks: Watermarks, count: int, rng: np.random.Generator
) -> np.ndarray | None:
    """`count` indices, with replacement, or None if no step is old. Each entity is equally likely."""
    old_steps = np.flatnonzero(dataset.steps.time < _get_step_watermarks(dataset, watermarks))
    if not len(old_steps):
        return None
    entity = dataset.steps.entity[old_steps]
    weights = 1 / np.bincount(entity)[entity]
    return rng.choice(old_steps, count, p=weights / weights.sum())


def create_replay_job(
    encoder: SelfSupervisedEncoder,
    schema: Schema,
    dataset: PointInTimeDataset,
    steps: Batch,
    watermarks: Watermarks,
    replay: float,
    settings: Training,
    seed: int,
) -> TrainingJob:
    """Pretraining on the new steps, and on `replay` times as many old ones. `steps` holds all of the dataset's."""
    entity = dataset.steps.entity
    entity_count = dataset.rows.entity_count
    is_new = dataset.steps.time >= _get_step_watermarks(dataset, watermarks)
    length = limit_segment_length(settings.window, int(is_new.sum()), entity_count)
    segments = split_into_segments(2 * entity + is_new, length)  # no segment has both old and new steps
    selected = _select_segments(segments, is_new, replay, seed)

    # The selected segments are not contiguous, so their positions in a history are not used.
    segment_entity = entity[segments.starts[selected]]
    is_validation = select_validation_segments(segment_entity, np.zeros_like(selected), entity_count)

    # The steps before a segment only warm the state up, except for the last one, which predicts the segment.
    entity_starts = np.searchsorted(entity, entity[segments.starts])
    window_starts = np.maximum(entity_starts, segments.starts - length // WARMUP_DIVISOR)
    scored_lengths = segments.ends - np.maximum(window_starts, segments.starts - 1)
    return TrainingJob(
        network=encoder,
        loss_function=create_pretraining_loss(encoder, schema, dataset, segments, scored_lengths),
        train_windows=Windows.from_segments(steps, selected[~is_validation], window_starts, segments.ends, 2 * length),
        validation_windows=Windows.from_segments(
            steps, selected[is_validation], window_starts, segments.ends, 2 * length
        ),
        settings=settings,
        seed=seed,
    )


def _select_segments(segments: Segments, is_new_step: np.ndarray, replay: float, seed: int) -> np.ndarray:
    """The sorted indices of all new segments, and of random old ones with `replay` times as many steps."""
    is_new = is_new_step[segments.starts]
    old_segments = np.random.default_rng(seed).permutation(np.flatnonzero(~is_new))
    old_lengths = segments.lengths[old_segments]
    preceding_step_counts = old_lengths.cumsum() - old_lengths
    replayed_segments = old_segments[preceding_step_counts < replay * is_new_step.sum()]
    return np.union1d(np.flatnonzero(is_new), replayed_segments)
