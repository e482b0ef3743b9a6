"""Fills the gaps in a log."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.estimators.imputed_series import select_entity_log, tabulate_series
from tabseq.estimators.log_transformer import LogTransformer
from tabseq.estimators.output_guards import list_source_paths
from tabseq.estimators.training_run import RandomState
from tabseq.forking import make_fork_safe
from tabseq.inference.fill_policy import FillPolicy, fit_domains, list_fillable_columns
from tabseq.inference.log_filling import BatchFiller, iterate_input_rows
from tabseq.inference.table_filling import TableFiller
from tabseq.io.durations import Duration
from tabseq.io.events import Events, Source
from tabseq.io.flags import FILLED_SUFFIX, find_imputer_columns
from tabseq.io.frames import Frame
from tabseq.io.list_arguments import list_column_names
from tabseq.io.names import match_name
from tabseq.nn.batch import Batch
from tabseq.nn.models.imputation import ImputationNet
from tabseq.nn.models.imputation_base import BaseImputationNet
from tabseq.nn.models.step_imputation import StepImputationNet
from tabseq.persistence.spec import Spec, to_optional_spec
from tabseq.preprocess.baselines import BaselineConfig
from tabseq.preprocess.domains import Domain, domains_from_spec, domains_to_spec
from tabseq.preprocess.imputation_rules import ImputationRule, Rules, resolve_rules
from tabseq.preprocess.local_scaling import LocalScaler
from tabseq.preprocess.schema import Schema
from tabseq.resampling.added_rows import RequestedRows
from tabseq.resampling.entity_grid import EntityGrid
from tabseq.resampling.plan import ResamplingPlan
from tabseq.sequences.empty_events import find_measured_values
from tabseq.sequences.log_table import open_log_table
from tabseq.sequences.steps import Steps
from tabseq.sequences.time_range import convert_range
from tabseq.settings import Network, Training
from tabseq.training.interval_calibration import calibrate_intervals
from tabseq.training.job import LossFunction
from tabseq.training.objectives.imputation import compute_imputation_loss
from tabseq.training.tensors import describe_inputs
from tabseq.training.variogram import fit_variograms

if TYPE_CHECKING:
    from tabseq.plotting.imputation import ImputationPlot

MAX_DEFAULT_PANELS = 6
MARGIN_FRACTION = 0.25  # of a window, which is read only as context
NETWORK_TYPES = {network_type.architecture: network_type for network_type in (ImputationNet, StepImputationNet)}


class SequenceImputer(LogTransformer[BaseImputationNet]):
    """Fills a log's empty cells, numbers and categories, from the rest of each entity's history.

    Args:
        causal: Read only earlier events, and a row's other cells. Use this for values that feed a prediction.
        rules: An `ImputationRule` for any column, or variable of a long log. They may be changed after `fit`.
        network: The architecture of the network in each direction.
        training: How it is trained.
        random_state: The seed.
        device: "cpu" or "cuda"; by default, the GPU if there is one.
        max_seconds: A time budget for training.
        checkpoint: A directory in which training is saved periodically. The same fit resumes from there.
        ray_workers: Train and fill on this many workers of the running Ray cluster.
        verbose: Whether to show progress in a terminal.
    """

    spec_type = "imputer"
    drops_empty_events = True

    margin_fraction_: float
    copies_rare_categories_: bool  # false in a model of format 2
    domains_: dict[str, Domain]  # by column name; empty in a model of format 2
    resampling_: ResamplingPlan | None = None  # how `tabseq impute --frequency` made the training log

    def __init__(
        self,
        *,
        causal: bool = False,
        rules: Rules | None = None,
        network: Network = Network(units=48),
        training: Training = Training(epochs=60, max_steps=7_000_000, batch=2048, learning_rate=0.006, patience=12),
        random_state: RandomState = None,
        device: str | None = None,
        max_seconds: float | None = None,
        checkpoint: str | os.PathLike | None = None,
        ray_workers: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.causal = causal
        self.rules = rules
        self.network = network
        self.training = training
        self.random_state = random_state
        self.device = device
        self.max_seconds = max_seconds
        self.checkpoint = checkpoint
        self.ray_workers = ray_workers
        self.verbose = verbose

    def fit(self, events: Events, y: None = None) -> Self:
        loss_function = cast(LossFunction[BaseImputationNet], compute_imputation_loss)
        data, split = self._fit_network(events, self._create_network, loss_function)
        network = cast(ImputationNet, self.get_only_history().network)
        calibrate_intervals(network, cast(LocalScaler, self.local_scaler_), data.dataset.steps, split)
        self.margin_fraction_ = MARGIN_FRACTION
        self.copies_rare_categories_ = True
        self.resampling_ = None
        self.domains_ = fit_domains(data.preprocessor.schema, data.dataset.steps)
        for name in self._create_policy().list_unfilled_flags():
            self.print_message(
                f"{name!r} has one value and is often missing, so it is a presence flag and its gaps stay null. "
                f"To fill them with a constant, pass rules={{{name!r}: ImputationRule(fill_value=...)}}."
            )
        return self

    def _create_network(self, schema: Schema) -> ImputationNet:
        self._resolve_rules(schema)  # an invalid rule must raise before training, not after it
        return ImputationNet(describe_inputs(schema), self.causal, self.network)

    def _fit_local_scaler(self, schema: Schema, steps: Steps) -> LocalScaler:
        # A value that training masks must not be in its own baseline, as a missing one is not.
        config = BaselineConfig(looks_ahead=not self.causal, excludes_own_value=True)
        columns = LocalScaler.fit(steps, range(len(schema.value_names)), config).columns
        # An empty column is not read. A sum would reveal its masked mean, and a delay would make an empty row a step.
        measured_values = set(find_measured_values(schema))
        return LocalScaler(
            [c if c.value_index in measured_values else c._replace(is_empty=True) for c in columns], config
        )

    def _initialize_network(self, network: BaseImputationNet, batch: Batch, steps: Steps) -> None:
        fit_variograms(cast(ImputationNet, network).value_head, batch, steps.entity)

    def fit_transform(self, events: Events, y: None = None, **options: Any) -> Frame:
        """`options` are those of `transform`."""
        return self.fit(events).transform(events, **options)

    def transform(
        self,
        events: Events | Source,
        *,
        interval: bool = False,
        distance: bool = False,
        times: Source | None = None,
        every: Duration | None = None,
        start: object = None,
        end: object = None,
    ) -> Frame:
        """The log's table with its gaps filled, and a flag `NAME__filled` for each column.

        Args:
            events: An `Events`, or a source to be read as the fitted log was.
            interval: Add `NAME__low` and `NAME__high`, an 80% interval for each filled number.
            distance: Add `NAME__distance`, the time from each filled cell to its entity's nearest observation of it.
            times: A table of entities and times at which to add rows, where the log has none.
            every: Add rows on a regular grid, stamped at the end of each bin of this length. It ends with the
                entity's last event or, for a causal imputer, with the entire log.
            start: Return only the rows that become known at this time or later. The others are read as context.
            end: Return only the rows that become known before this time. The grid of `every` then runs up to it.
        """
        return self._collect_outputs(
            events, interval=interval, distance=distance, times=times, every=every, start=start, end=end
        )

    def _iterate_outputs(  # type: ignore[override]
        self,
        events: Events,
        *,
        interval: bool = False,
        distance: bool = False,
        times: Source | None = None,
        every: Duration | None = None,
        start: object = None,
        end: object = None,
    ) -> Iterator[pl.DataFrame]:
        history = self.get_only_history()
        if self.causal != history.network.causal:
            raise InputError(
                f"causal={self.causal} was set after a fit with causal={history.network.causal}. Fit again."
            )
        with open_log_table(history.preprocessor, events) as log:
            time_range = convert_range(log.view, start, end, log.time_zone)
            filler = replace(self._create_filler(distance), preprocessor=log.preprocessor)
            row_count = log.view.event_count
            requested_rows = None
            if times is not None or every is not None:
                grid = None if every is None else EntityGrid(log, every, self.causal, time_range)
                requested_rows = RequestedRows(log, grid, times)
                row_count += requested_rows.row_count
            tables = iterate_input_rows(log, requested_rows, time_range, self.causal)
            outputs = self._run_job(BatchFiller(filler, log.events, interval), log, tables, row_count, self.ray_workers)
            yield from _warn_of_unfilled_columns(events, outputs)

    @make_fork_safe
    def plot_entity(
        self, events: Events | Source, entity: object, *, columns: str | Sequence[str] = (), **options: Any
    ) -> "ImputationPlot":
        """Plot one entity's observed and filled numbers with their intervals, for a notebook or for `save(path)`.

        Args:
            columns: Numeric columns or variables. By default, up to six that have both observed and filled values.
            options: Those of `transform` that select rows: `times`, `every`, `start` and `end`.
        """
        from tabseq.plotting.imputation import ImputationPlot  # importing Matplotlib is slow

        log = self.resolve_log(events)
        preprocessor = self.get_only_history().preprocessor
        entity_log = select_entity_log(preprocessor, log, entity)
        batches = self.transform_in_batches(entity_log, **options | {"interval": True})
        table = tabulate_series(preprocessor, entity_log, batches, list_column_names(columns), MAX_DEFAULT_PANELS)
        if table.is_empty():
            raise InputError(f"The imputer's output has no numbers to plot for entity={entity!r}.")
        return ImputationPlot(table, f"{', '.join(log.key.log_columns)} {entity}", log.time, list_source_paths(log))

    def _resolve_rules(self, schema: Schema) -> dict[str, ImputationRule]:
        return resolve_rules(self.rules, list_fillable_columns(schema), schema.time_type)

    def _create_policy(self, distance: bool = False) -> FillPolicy:
        history = self.get_only_history()
        rules = self._resolve_rules(history.schema)
        return FillPolicy(history.schema, self.domains_, rules, history.network.causal, adds_distances=distance)

    def _create_filler(self, distance: bool) -> TableFiller:
        history = self.get_only_history()
        return TableFiller(
            preprocessor=history.preprocessor,
            network=history.network,
            local_scaler=self.local_scaler_,
            window=self.training.window,
            margin=int(self.training.window * self.margin_fraction_),
            copies_rare_categories=self.copies_rare_categories_,
            device=self.device,
            policy=self._create_policy(distance),
        )

    def _list_output_columns(self) -> list[str]:
        earlier_flags = find_imputer_columns(self.columns_)
        kept_names = [name for name in self.columns_ if name not in earlier_flags]
        return [*kept_names, *self._list_added_columns()]

    def _list_added_columns(self) -> list[str]:
        columns = self._create_policy().list_imputed_columns()
        imputed_names = dict.fromkeys(str(self.events_.value) if c.is_variable else c.field for c in columns)
        return [f"{match_name(name, self.columns_)}{FILLED_SUFFIX}" for name in imputed_names]

    def _write_fitted_spec(self) -> Spec:
        return super()._write_fitted_spec() | {
            "margin_fraction": self.margin_fraction_,
            "copies_rare_categories": self.copies_rare_categories_,
            "domains": domains_to_spec(self.domains_),
            "resampling": to_optional_spec(self.resampling_),
        }

    def _read_fitted_spec(self, spec: Spec) -> None:
        super()._read_fitted_spec(spec)
        self.margin_fraction_ = spec["margin_fraction"]
        self.copies_rare_categories_ = spec["copies_rare_categories"]
        self.domains_ = domains_from_spec(spec["domains"])
        self.resampling_ = None if spec["resampling"] is None else ResamplingPlan.from_spec(spec["resampling"])

    def _read_network(self, spec: Spec) -> BaseImputationNet:
        return NETWORK_TYPES[spec["architecture"]].from_spec(spec)


def _warn_of_unfilled_columns(log: Events, tables: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the output's `tables` unchanged, and then warn once."""
    skipped_names = [*log.list_key_columns(), *log.ignore]
    unfilled_names: dict[str, None] = {}
    for table in tables:
        imputer_names = find_imputer_columns(table.columns)
        unfilled_names |= {
            name: None
            for name in table.columns
            if table[name].has_nulls()
            and name not in imputer_names
            and name + FILLED_SUFFIX not in imputer_names
            and not match_name(name, skipped_names)
        }
        yield table
    if unfilled_names:
        names = ", ".join(map(repr, unfilled_names))
        emit_warning(f"The imputer saw no values to learn from in {names}; their gaps stay null.")
