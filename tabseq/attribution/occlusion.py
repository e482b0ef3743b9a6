"""Traces a network's state to the log's columns, by running the network again with each column occluded."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabseq.preprocess.schema import Schema
from tabseq.sequences.blocks import Blocks
from tabseq.sequences.recurrence import Chunk, Recurrence, State
from tabseq.sequences.steps import Steps

MAX_COLUMN_SETS = 64  # each costs a pass; in a wider log, adjacent columns are occluded together
MIN_DENSE_FRACTION = 0.5  # a number that fewer steps have is typically missing


def list_column_sets(schema: Schema) -> list[list[str]]:
    """The names of the columns that are occluded together."""
    names = schema.number_names + schema.category_names
    return [part.tolist() for part in np.array_split(names, min(len(names), MAX_COLUMN_SETS))] if names else []


def get_occluded_name(block_name: str) -> str:
    return f"occluded_{block_name}"


def occlude_columns(steps: Steps, schema: Schema, names: list[str]) -> Steps:
    """For a network: those of `names` that are numbers get their typical value, and the categories become null."""
    typical_values = np.where(schema.observed_fractions < MIN_DENSE_FRACTION, np.nan, schema.scaler.center)
    is_occluded = np.isin(schema.number_names + schema.summed_names, names)
    steps = replace(steps, values=np.where(is_occluded, typical_values, steps.values))
    is_kept_column = ~np.isin(schema.category_names, names)
    if is_kept_column.all():
        return steps
    entries = steps.entry_range
    events = steps.event_range
    codes = steps.codes[entries]
    return replace(
        steps,
        bags=steps.bags - entries.start,
        codes=codes,
        weights=steps.weights[entries] * is_kept_column.repeat(np.diff(schema.code_offsets))[codes],
        first_event=steps.first_event - events.start,
        text_bytes=steps.text_bytes[events] * ~np.isin(schema.text_names, names)[:, None],
    )


@dataclass(frozen=True)
class PrefixedRecurrence:
    """Renames the state arrays of `inner`, so that it can run beside a recurrence that has the same ones."""

    inner: Recurrence
    prefix: str

    @property
    def block_widths(self) -> dict[str, int]:
        return self.inner.block_widths

    def create_state(self, history_count: int) -> State:
        return {self.prefix + name: array for name, array in self.inner.create_state(history_count).items()}

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        names = [name for name in state if name.startswith(self.prefix)]
        return self.inner.advance_state(chunk, {name.removeprefix(self.prefix): state[name] for name in names})


@dataclass(frozen=True)
class OcclusionRecurrence:
    """Gives each block of `networks` for every variant of the steps, side by side.

    The variants are the original steps, those without each set of columns, and those without any column.
    """

    networks: Recurrence
    schema: Schema

    @cached_property
    def _variants(self) -> list[tuple[list[str], Recurrence]]:
        column_sets = list_column_sets(self.schema)
        all_names = [name for names in column_sets for name in names]
        return [
            (names, PrefixedRecurrence(self.networks, f"variant{index}."))
            for index, names in enumerate([[], *column_sets, all_names])
        ]

    @property
    def block_widths(self) -> dict[str, int]:
        widths = self.networks.block_widths
        return {get_occluded_name(name): len(self._variants) * width for name, width in widths.items()}

    def create_state(self, history_count: int) -> State:
        return {
            name: array
            for _, recurrence in self._variants
            for name, array in recurrence.create_state(history_count).items()
        }

    def advance_state(self, chunk: Chunk, state: State) -> Blocks:
        blocks = {name: np.empty((len(chunk.rows), width), np.float32) for name, width in self.block_widths.items()}
        for index, (column_names, recurrence) in enumerate(self._variants):
            variant = replace(chunk, steps=occlude_columns(chunk.steps, self.schema, column_names))
            for name, block in recurrence.advance_state(variant, state).items():
                width = block.shape[1]
                blocks[get_occluded_name(name)][:, index * width : (index + 1) * width] = block
        return blocks


def read_variants(blocks: Blocks, block_name: str, schema: Schema) -> np.ndarray:
    """A block of an `OcclusionRecurrence`, as (row, variant, column)."""
    block = blocks[get_occluded_name(block_name)]
    return block.reshape(len(block), len(list_column_sets(schema)) + 2, -1)


def split_by_column(variant_scores: np.ndarray) -> np.ndarray:
    """Splits the original's score into a part for each set of columns, and a last one for the timing.

    Both arrays have the shape (row, output, variant or part). What the columns do only jointly is shared among them in
    proportion to their own effects.
    """
    original = variant_scores[..., :1]
    effects = original - variant_scores[..., 1:-1]
    joint_effect = original - variant_scores[..., -1:] - effects.sum(-1, keepdims=True)
    total_magnitude = np.abs(effects).sum(-1, keepdims=True)
    effects += joint_effect * np.abs(effects) / np.where(total_magnitude > 0, total_magnitude, 1)
    return np.concatenate([effects, original - effects.sum(-1, keepdims=True)], -1)
