"""The self-supervised jobs of a `SequenceEncoder`: one for each history, which the histories like it share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

from tabseq.estimators.history import FittedHistory, share_like_networks
from tabseq.estimators.training_run import LossHistory, TrainingRun
from tabseq.features.naming import sanitize_names
from tabseq.nn.batch import Batch
from tabseq.nn.models.related_backbones import create_related_network
from tabseq.nn.models.self_supervised import SelfSupervisedEncoder
from tabseq.preprocess.schema import Schema
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.pretraining_data import create_pretraining_dataset, list_sharing_histories
from tabseq.sequences.training_data import TrainingData
from tabseq.sequences.watermarks import Watermarks
from tabseq.settings import Network, Training
from tabseq.training.growth import grow_encoder
from tabseq.training.job import TrainingJob
from tabseq.training.pretraining import create_pretraining_job
from tabseq.training.replay import create_replay_job
from tabseq.training.schedule import has_improved
from tabseq.training.tensors import create_log_batch
from tabseq.training.vector_alignment import align_vector_projection
from tabseq.training.vector_projection import fit_vector_projection

ENCODER_JOB = "summary"  # its key in `history_`; with several histories, each one's name follows
RELATED_STEP_FRACTION = 0.25  # of `Training.max_steps`, for all related networks together, whatever their number
# An event after a row's cutoff may be its label. More passes memorize such events, and still pass validation.
MAX_EXPOSED_EPOCHS = 3
MAX_EXPOSED_FRACTION = 0.1  # of the rows, without that limit

type EncoderHistory = FittedHistory[SelfSupervisedEncoder]


class _JobInputs(NamedTuple):
    name: str
    history_index: int
    schema: Schema
    dataset: PointInTimeDataset
    steps: Batch  # all of the dataset's
    settings: Training
    watermarks: Watermarks  # of this fit alone


@dataclass(frozen=True)
class Pretraining:
    """Call `set_projections` once the jobs have run."""

    histories: list[EncoderHistory]  # the jobs train their networks in place
    jobs: dict[str, TrainingJob]
    old_encoders: dict[str, SelfSupervisedEncoder]  # by job, if it continues training

    @classmethod
    def from_data(cls, run: TrainingRun, data: TrainingData, first_steps: Batch, network: Network) -> Self:
        """With new networks. `first_steps` holds those of `data.dataset`."""
        jobs = {}
        histories = {}
        for name, index, schema, dataset, steps, settings, watermarks in _iterate_job_inputs(run, data, first_steps):
            architecture = create_related_network(network) if index else network
            job = create_pretraining_job(schema, dataset, steps, architecture, settings, run.seed)
            # With any strength, zero included, a job records each weight's importance for later training.
            jobs[name] = replace(job, consolidation=0)
            histories[index] = FittedHistory(data.preprocessors[index], job.network, None, watermarks)
        return cls(share_like_networks(data.preprocessors, histories), jobs, old_encoders={})

    @classmethod
    def from_histories(
        cls,
        run: TrainingRun,
        data: TrainingData,
        first_steps: Batch,
        old_histories: Sequence[EncoderHistory],
        replay: float,
        consolidation: float,
    ) -> Self:
        """With copies of the networks of `old_histories`, which train on the events that are new to them."""
        jobs = {}
        histories = {}
        old_encoders = {}
        for name, index, schema, dataset, steps, settings, watermarks in _iterate_job_inputs(run, data, first_steps):
            old_encoders[name] = old_histories[index].network
            old_watermarks = old_histories[index].get_watermarks()
            encoder = grow_encoder(old_encoders[name], schema).to(run.device)
            job = create_replay_job(encoder, schema, dataset, steps, old_watermarks, replay, settings, run.seed)
            jobs[name] = replace(job, consolidation=consolidation)
            merged_watermarks = old_watermarks.merge_with(watermarks)
            histories[index] = FittedHistory(data.preprocessors[index], encoder, None, merged_watermarks)
        return cls(share_like_networks(data.preprocessors, histories), jobs, old_encoders)

    def set_projections(self, losses: LossHistory) -> None:
        """A new network gets its vector's columns, and one that continued training keeps its coordinates."""
        for name, job in self.jobs.items():
            if name not in self.old_encoders:
                fit_vector_projection(job)
            elif has_improved(losses[name]):
                old_encoder = self.old_encoders[name].grow_vocabularies(job.network.inputs.cardinalities)
                align_vector_projection(job, old_encoder)


def _iterate_job_inputs(run: TrainingRun, data: TrainingData, first_steps: Batch) -> Iterator[_JobInputs]:
    training = run.parameters.training
    preprocessors = data.preprocessors
    indices = [index for index, preprocessor in enumerate(preprocessors) if preprocessor.like_history is None]
    history_names = sanitize_names(preprocessor.history_name for preprocessor in preprocessors)
    related_steps = math.ceil(RELATED_STEP_FRACTION * training.max_steps / max(len(indices) - 1, 1))
    for index in indices:
        schema = preprocessors[index].schema
        dataset = create_pretraining_dataset(data, index, training)
        settings = replace(training, max_steps=related_steps) if index else training
        if index or _reads_past_cutoffs(data.dataset):  # many rows share each value of a related key
            settings = replace(settings, epochs=min(settings.epochs, MAX_EXPOSED_EPOCHS))
        yield _JobInputs(
            name=f"{ENCODER_JOB} {history_names[index]}" if data.related else ENCODER_JOB,
            history_index=index,
            schema=schema,
            dataset=dataset,
            steps=first_steps if dataset is data.dataset else create_log_batch(schema, dataset.steps, run.device),
            settings=settings,
            watermarks=_compute_watermarks(data, index),
        )


def _reads_past_cutoffs(dataset: PointInTimeDataset) -> bool:
    """Whether many rows are followed by steps that a later row of their entity makes visible."""
    entity_ends = dataset.ends[dataset.rows.last_rows]
    return bool((dataset.ends < entity_ends[dataset.rows.entity]).mean() > MAX_EXPOSED_FRACTION)


def _compute_watermarks(data: TrainingData, history_index: int) -> Watermarks:
    """An event that one of several like histories has read is old to all of them."""
    all_rows = [data.rows, *(related.get_replay_dataset().rows for related in data.related)]
    all_steps = [data.dataset.steps, *(related.dataset.steps for related in data.related)]
    indices = list_sharing_histories(data, history_index)
    watermarks = [Watermarks.from_training_data(all_rows[index], all_steps[index]) for index in indices]
    return reduce(Watermarks.merge_with, watermarks)
