"""The dataset that each history's encoder is pretrained on. Like histories share one encoder, and so one dataset."""

from dataclasses import replace

import numpy as np
import polars as pl

from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.log_sampling import MIN_SAMPLE_ENTITIES, MIN_SAMPLE_STEPS
from tabseq.sequences.steps import Steps, concatenate_steps
from tabseq.sequences.training_data import TrainingData
from tabseq.settings import Training


def list_sharing_histories(data: TrainingData, history_index: int) -> list[int]:
    """`history_index`, and the indices of the histories that are like it."""
    like_indices = [preprocessor.like_history for preprocessor in data.preprocessors]
    return [index for index, like_index in enumerate(like_indices) if history_index in (index, like_index)]


def create_pretraining_dataset(data: TrainingData, history_index: int, training: Training) -> PointInTimeDataset:
    """The entities of a history and of those like it. For the first history alone, it is `data.dataset`."""
    datasets = [
        _sample_entities(data.related[index - 1].get_replay_dataset(), training) if index else data.dataset
        for index in list_sharing_histories(data, history_index)
    ]
    return datasets[0] if len(datasets) == 1 else _merge_datasets(datasets)


def _sample_entities(dataset: PointInTimeDataset, training: Training) -> PointInTimeDataset:
    """As `log_sampling.sample_entities`, for a dataset that is already read."""
    required_steps = max(training.max_steps, MIN_SAMPLE_STEPS)
    if len(dataset.steps) <= required_steps or dataset.rows.entity_count <= MIN_SAMPLE_ENTITIES:
        return dataset
    entity_count = max(int(dataset.steps.entity[required_steps - 1]) + 1, MIN_SAMPLE_ENTITIES)
    step_count = np.searchsorted(dataset.steps.entity, entity_count)
    return PointInTimeDataset(dataset.rows.take_entities(entity_count), dataset.steps[:step_count])


def _merge_datasets(datasets: list[PointInTimeDataset]) -> PointInTimeDataset:
    """Each entity comes from the dataset that has its latest cutoff.

    An entity that occurred twice could be trained on and held out, and memorized events would then pass validation.
    """
    row_parts = []
    step_parts = []
    entity_count = 0
    for dataset, entity_mask in zip(datasets, _assign_entities(datasets), strict=True):
        new_entities = entity_count + entity_mask.cumsum() - 1
        entity_count += int(entity_mask.sum())
        rows = dataset.rows[np.flatnonzero(entity_mask[dataset.rows.entity])]
        steps = _select_steps(dataset.steps, entity_mask[dataset.steps.entity])
        step_parts.append(replace(steps, entity=new_entities[steps.entity]))
        row_parts.append(
            replace(
                rows,
                entity=new_entities[rows.entity],
                entity_ids=rows.entity_ids.filter(entity_mask),
                entity_hashes=rows.entity_hashes[entity_mask],
            )
        )
    merged_rows = replace(
        row_parts[0],
        position=np.arange(sum(map(len, row_parts))),
        entity=np.concatenate([rows.entity for rows in row_parts]),
        cutoff=np.concatenate([rows.cutoff for rows in row_parts]),
        order=np.concatenate([rows.order for rows in row_parts]),
        static={},
        entity_ids=pl.concat(rows.entity_ids for rows in row_parts),
        entity_hashes=np.concatenate([rows.entity_hashes for rows in row_parts]),
    )
    return PointInTimeDataset(merged_rows, concatenate_steps(step_parts))


def _assign_entities(datasets: list[PointInTimeDataset]) -> list[np.ndarray]:
    """Per dataset, a mask of the entities whose latest cutoff it has. Of equal cutoffs, the first is selected."""
    all_rows = [dataset.rows for dataset in datasets]
    hashes = np.concatenate([rows.entity_hashes for rows in all_rows])
    cutoffs = np.concatenate([rows.visible_before[rows.last_rows] for rows in all_rows])
    orders = np.concatenate([rows.order[rows.last_rows] for rows in all_rows])
    latest_first = np.lexsort((-orders, -cutoffs))
    _, first_indices = np.unique(hashes[latest_first], return_index=True)
    is_selected = np.zeros(len(hashes), bool)
    is_selected[latest_first[first_indices]] = True
    return np.split(is_selected, np.cumsum([rows.entity_count for rows in all_rows])[:-1])


def _select_steps(steps: Steps, step_mask: np.ndarray) -> Steps:
    """The masked steps, with consecutive bags. `rare_hashes` is emptied, as its width differs among like histories."""
    selected = steps[step_mask]
    entry_counts = selected.bags[:, -1] - selected.bags[:, 0]
    shifts = selected.bags[:, 0] - (entry_counts.cumsum() - entry_counts)
    entries = np.repeat(shifts, entry_counts) + np.arange(entry_counts.sum())
    return replace(
        selected,
        bags=selected.bags - shifts[:, None],
        codes=steps.codes[entries],
        weights=steps.weights[entries],
        rare_hashes=steps.rare_hashes[:, :0],
    )
