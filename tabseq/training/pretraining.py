"""Creates a label-free encoder for a log, and the job that trains it."""

from functools import partial
from itertools import pairwise

import numpy as np

from tabseq.nn.batch import Batch
from tabseq.nn.models.self_supervised import SelfSupervisedConfig, SelfSupervisedEncoder
from tabseq.nn.running_means import MAX_COLUMN_CATEGORIES
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.steps import Steps
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Network, Training
from tabseq.training.job import TrainingJob, create_seeded_network
from tabseq.training.objectives.pretraining import PretrainingLoss
from tabseq.training.segments import Segments
from tabseq.training.spectral_embeddings import count_step_categories, refine_embeddings
from tabseq.training.tensors import describe_inputs, to_tensor
from tabseq.training.windows import split_log_windows

HORIZON_FRACTIONS = (1 / 48, 1 / 12, 1 / 3)  # of the time that a typical window spans
ROW_IDLE_TIME_COUNT = 96  # quantiles of X's own idle times
OTHER_IDLE_TIME_COUNT = 32  # evenly spaced logarithms, since later rows may have other idle times
MIN_OTHER_IDLE_TIME = 0.1  # in typical gaps


def create_pretraining_job(
    schema: Schema, dataset: PointInTimeDataset, steps: Batch, network: Network, settings: Training, seed: int
) -> TrainingJob[SelfSupervisedEncoder]:
    """Its network is new. `steps` holds all of the dataset's."""
    split = split_log_windows(steps, dataset.steps.entity, settings.window)
    inputs = describe_inputs(schema)
    config = SelfSupervisedConfig.from_log(inputs, _choose_time_horizons(schema, dataset, split.segments))
    encoder = create_seeded_network(partial(SelfSupervisedEncoder, inputs, network, config), seed, steps.gap.device)
    _initialize_embeddings(encoder, schema, dataset.steps, ~split.validation_steps)
    loss = create_pretraining_loss(encoder, schema, dataset, split.segments)
    return TrainingJob(encoder, loss, split.train, split.validation, settings, seed)


def _initialize_embeddings(
    encoder: SelfSupervisedEncoder, schema: Schema, steps: Steps, train_mask: np.ndarray
) -> None:
    """Of the columns with more categories than the running means count."""
    embeddings = encoder.backbone.embeddings.data
    code_ranges = [
        slice(start, end) for start, end in pairwise(schema.code_offsets) if end - start > MAX_COLUMN_CATEGORIES
    ]
    if not code_ranges:
        return
    occurrences, entity = count_step_categories(steps, train_mask, len(embeddings))
    for codes in code_ranges:
        refined = refine_embeddings(embeddings[codes].cpu().numpy(), occurrences[:, codes], entity)
        embeddings[codes] = to_tensor(refined, embeddings.device)


def create_pretraining_loss(
    encoder: SelfSupervisedEncoder,
    schema: Schema,
    dataset: PointInTimeDataset,
    segments: Segments,
    scored_lengths: np.ndarray | None = None,
) -> PretrainingLoss:
    """For windows whose rows are indices into `segments`."""
    device = encoder.vector_bias.device
    end_gaps = _find_end_times(dataset, segments) - dataset.steps.time[segments.ends - 1]
    row_idle_times = schema.normalize_gaps(dataset.idle_times[dataset.ends > dataset.starts])
    max_idle_time = max([1, *encoder.config.time_horizons])
    idle_times = np.append(
        np.quantile(row_idle_times, np.linspace(0, 1, ROW_IDLE_TIME_COUNT), method="nearest"),
        np.geomspace(MIN_OTHER_IDLE_TIME, max_idle_time, OTHER_IDLE_TIME_COUNT),
    )
    return PretrainingLoss(
        end_gaps=to_tensor(schema.normalize_gaps(end_gaps), device),
        idle_times=to_tensor(idle_times, device),
        scored_lengths=None if scored_lengths is None else to_tensor(scored_lengths, device),
    )


def _find_end_times(dataset: PointInTimeDataset, segments: Segments) -> np.ndarray:
    """Per segment, the time of its entity's next step, or else the time until which the entity was read."""
    steps = dataset.steps
    entity = steps.entity[segments.starts]
    next_steps = segments.ends.clip(max=len(steps) - 1)
    has_next = (segments.ends < len(steps)) & (steps.entity[next_steps] == entity)
    return np.where(has_next, steps.time[next_steps], Watermarks.from_training_data(dataset.rows, steps).times[entity])


def _choose_time_horizons(schema: Schema, dataset: PointInTimeDataset, segments: Segments) -> list[float]:
    spans = schema.normalize_gaps(_find_end_times(dataset, segments) - dataset.steps.time[segments.starts])
    typical_span = float(np.quantile(spans, 0.5, weights=segments.lengths, method="inverted_cdf"))
    return [fraction * max(typical_span, 1) for fraction in HORIZON_FRACTIONS]
