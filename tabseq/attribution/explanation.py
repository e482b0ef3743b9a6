"""Explains the rows of a dataset in one pass, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tabseq.attribution.bags import compute_bags, count_terms
from tabseq.attribution.blend import BlendAttributor
from tabseq.attribution.features import RowValues
from tabseq.attribution.inputs import OBSERVED_LAGS, ExplanationInputs, select_rows
from tabseq.attribution.reasons import SCHEMA, ReasonSelector
from tabseq.attribution.training_sample import TrainingSummary
from tabseq.sequences.blocks import LAGS, Blocks
from tabseq.sequences.dataset import PointInTimeDataset
from tabseq.sequences.recurrence import Recurrence, run_recurrence


@dataclass(frozen=True)
class Explainer:
    attributor: BlendAttributor
    selector: ReasonSelector
    summary: TrainingSummary | None

    def explain_dataset(self, dataset: PointInTimeDataset, recurrence: Recurrence) -> pl.DataFrame:
        """`recurrence` and the related outputs of the rows give the blocks of `ExplanationInputs`."""
        tables = [self._explain_batch(dataset, *batch) for batch in self._iterate_batches(dataset, recurrence)]
        table = pl.concat([SCHEMA.to_frame(), *tables]).sort("row_index", "output", maintain_order=True)
        target = self.attributor.target
        if target.classes is None or target.output_count == 1:
            return table.drop("output")
        return table.drop("output").with_columns(target.classes.gather(table["output"]).alias("class"))

    def _iterate_batches(
        self, dataset: PointInTimeDataset, recurrence: Recurrence
    ) -> Iterator[tuple[np.ndarray, Blocks]]:
        """Indices into `dataset.rows`, with their blocks."""
        rows = replace(dataset.rows, position=np.arange(len(dataset.rows)))
        for indices, blocks in run_recurrence([dataset.steps], rows, recurrence):
            for batch in self.attributor.split_rows(len(indices)):
                yield indices[batch], select_rows(blocks, batch)

    def _explain_batch(self, dataset: PointInTimeDataset, indices: np.ndarray, blocks: Blocks) -> pl.DataFrame:
        attributor = self.attributor
        ensemble = attributor.ensemble
        rows = dataset.rows[indices]
        histories = [blocks]
        if rows.related:
            histories += [select_rows(related, rows.related.indices) for related in rows.related.histories]
        bags = None
        term_counts = None
        if attributor.bag_model:
            bags = compute_bags(attributor.lags.schema, dataset, indices, attributor.bag_model.terms)
            term_counts = count_terms(attributor.lags.schema, dataset, indices, attributor.bag_model.terms)

        member_inputs = ensemble.build_inputs(rows, blocks)
        inputs = ExplanationInputs(rows, blocks, histories, bags)
        reference_row = self.summary.reference_row if self.summary else None
        trees, others = attributor.compute_contributions(inputs, member_inputs, reference_row)
        if self.summary:
            others[..., : attributor.catalog.dense_count] -= self.summary.mean_contributions
        observed_lags = [history[OBSERVED_LAGS] for history in histories]
        values = RowValues(rows, blocks[LAGS], observed_lags, member_inputs.table, term_counts)
        scores = ensemble.predict_scores(rows, blocks, attributor.runner)
        return self.selector.tabulate_reasons(trees + others, scores, values)
