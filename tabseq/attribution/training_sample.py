"""A sample of the training rows, which gives the feature importances and centers the contributions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabseq.attribution.bags import compute_bags
from tabseq.attribution.blend import BlendAttributor
from tabseq.attribution.inputs import ExplanationInputs, select_rows
from tabseq.attribution.linear_members import add_contributions
from tabseq.ensemble.sklearn_member import SklearnMember
from tabseq.persistence.spec import Spec
from tabseq.preprocess.sampling import sample_indices
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Recurrence, compute_row_outputs
from tabseq.sequences.training_data import TrainingData

SAMPLE_ROW_COUNT = 256
MAX_HISTORY_STEPS = 256  # that the networks read again for a sampled row


@dataclass(frozen=True)
class TrainingSummary:
    mean_contributions: np.ndarray  # (output, feature), of `Contributions.others`, without the bag's own terms
    importances: dict[str, float]  # by source, in units of the raw score
    reference_row: np.ndarray | None = None  # for a scikit-learn member, which is never saved

    def to_spec(self) -> Spec:
        return {
            "mean_contributions": self.mean_contributions,
            "importances": [{"source": source, "importance": value} for source, value in self.importances.items()],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec["mean_contributions"], {item["source"]: item["importance"] for item in spec["importances"]})


@dataclass
class TrainingSample:
    """It is summarized on first use, since a scikit-learn member may take longer for that than for its fit."""

    inputs: ExplanationInputs | None
    summary: TrainingSummary | None = None

    def summarize_rows(self, attributor: BlendAttributor) -> TrainingSummary | None:
        """None for a model that was saved without a summary."""
        inputs = self.inputs
        if inputs is not None:
            self.summary = _compute_summary(attributor, inputs)
            self.inputs = None
        return self.summary


def sample_inputs(
    attributor: BlendAttributor, data: TrainingData, blocks: Blocks, recurrences: list[Recurrence]
) -> ExplanationInputs:
    """`blocks` has the ensemble's inputs for `data.rows`, and `recurrences` occludes the columns of each history."""
    dataset = data.dataset
    indices = sample_indices(len(dataset.rows), SAMPLE_ROW_COUNT)
    histories = [_compute_recent_outputs(dataset, indices, recurrences[0])]
    for related, recurrence in zip(data.related, recurrences[1:], strict=True):
        related_indices = np.argsort(related.dataset.rows.position)[indices]
        histories.append(_compute_recent_outputs(related.dataset, related_indices, recurrence))
    bag_model = attributor.bag_model
    return ExplanationInputs(
        rows=dataset.rows[indices],
        blocks=select_rows(blocks, indices),
        histories=histories,
        bags=compute_bags(data.preprocessor.schema, dataset, indices, bag_model.terms) if bag_model else None,
    )


def _compute_recent_outputs(dataset: PointInTimeDataset, indices: np.ndarray, recurrence: Recurrence) -> Blocks:
    """For the rows at `indices`, from only the steps shortly before any of them."""
    if not recurrence.block_widths:
        return {}
    ends = dataset.ends[indices]
    starts = np.maximum(dataset.starts[indices], ends - MAX_HISTORY_STEPS)
    steps = dataset.steps[np.unique(np.concatenate(list(map(np.arange, starts, ends))))]
    sorted_indices, ranks = np.unique(indices, return_inverse=True)
    rows = dataset.rows[sorted_indices]
    entities = np.unique(rows.entity)  # renumbered, as a recurrence holds a state for every number in between
    steps = replace(steps, entity=np.searchsorted(entities, steps.entity))
    rows = replace(rows, entity=np.searchsorted(entities, rows.entity))
    return select_rows(compute_row_outputs(steps, rows, recurrence), ranks)


def _compute_summary(attributor: BlendAttributor, inputs: ExplanationInputs) -> TrainingSummary:
    ensemble = attributor.ensemble
    catalog = attributor.catalog
    reference_row = None
    if any(isinstance(member, SklearnMember) for members in ensemble.members for member in members):
        table = ensemble.build_inputs(inputs.rows, inputs.blocks).table
        reference_row = np.quantile(table, 0.5, axis=0, method="lower")  # a value that occurs, as codes need
    sources, source_indices = np.unique([feature.source for feature in catalog.features], return_inverse=True)
    source_totals = np.zeros((len(inputs.rows), attributor.target.output_count, len(sources)))
    sums = np.zeros((attributor.target.output_count, catalog.dense_count))
    for rows in attributor.split_rows(len(inputs.rows)):
        batch = inputs[rows]
        trees, others = attributor.compute_contributions(
            batch, ensemble.build_inputs(batch.rows, batch.blocks), reference_row
        )
        add_contributions(source_totals[rows], source_indices, trees + others)
        sums += others[..., : catalog.dense_count].sum(0)
    importances = np.abs(source_totals - source_totals.mean(0)).mean((0, 1))
    return TrainingSummary(
        sums / len(inputs.rows), dict(zip(sources.tolist(), importances.tolist(), strict=True)), reference_row
    )
