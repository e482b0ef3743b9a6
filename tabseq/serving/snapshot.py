"""What is saved of a stream."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import polars as pl

from tabseq.features.pair_state import Pairs, create_tables, flatten_tables, is_table_array, write_pairs
from tabseq.features.window_state import is_buffer_array, read_buffers, split_into_buffers
from tabseq.io.durations import Duration
from tabseq.persistence.archive import STREAM_STATE
from tabseq.persistence.spec import Spec
from tabseq.preprocess.coding import CodedEvents
from tabseq.sequences.recurrence import State
from tabseq.sequences.volume.histogram import TimeHistogram, histograms_from_spec, histograms_to_spec


def _tables_to_spec(tables: np.ndarray) -> Spec:
    pairs = flatten_tables(tables)
    return {"entity": pairs.slots, "keys": pairs.keys, "values": pairs.accumulators}


def _tables_from_spec(spec: Spec, entity_count: int) -> np.ndarray:
    tables = create_tables(entity_count)
    write_pairs(tables, Pairs(spec["entity"], spec["keys"], spec["values"]))
    return tables


def _buffers_to_spec(buffers: np.ndarray) -> Spec:
    values, offsets = read_buffers(buffers)
    return {"values": values, "offsets": offsets}


@dataclass(frozen=True)
class HistorySnapshot:
    has_daily_visibility: bool
    entity_ids: pl.Series  # as text
    arrays: State  # each has one row for each of `entity_ids`
    open_events: CodedEvents  # sorted; `entity` is an index into `entity_ids`
    histograms: dict[str, TimeHistogram] = field(default_factory=dict)  # by log, if the model has a volume guard

    def to_spec(self) -> Spec:
        object_arrays = {name: array for name, array in self.arrays.items() if is_table_array(array)}
        buffer_arrays = {name: array for name, array in object_arrays.items() if is_buffer_array(array)}
        table_arrays = {name: array for name, array in object_arrays.items() if name not in buffer_arrays}
        return {
            "has_daily_visibility": self.has_daily_visibility,
            "entity_ids": self.entity_ids,
            "arrays": [
                {"name": name, "values": array} for name, array in self.arrays.items() if name not in object_arrays
            ],
            "pairs": [{"name": name} | _tables_to_spec(tables) for name, tables in table_arrays.items()],
            "buffers": [{"name": name} | _buffers_to_spec(buffers) for name, buffers in buffer_arrays.items()],
            "open_events": vars(self.open_events),
            "histograms": histograms_to_spec(self.histograms),
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        arrays = {array["name"]: array["values"] for array in spec["arrays"]}
        arrays |= {pairs["name"]: _tables_from_spec(pairs, len(spec["entity_ids"])) for pairs in spec["pairs"]}
        arrays |= {item["name"]: split_into_buffers(item["values"], item["offsets"]) for item in spec["buffers"]}
        return cls(
            has_daily_visibility=spec["has_daily_visibility"],
            entity_ids=spec["entity_ids"],
            arrays=arrays,
            open_events=CodedEvents(*(spec["open_events"][item.name] for item in fields(CodedEvents))),
            histograms=histograms_from_spec(spec["histograms"]),
        )


@dataclass(frozen=True)
class StreamSnapshot:
    model_fingerprint: str
    idle: Duration | None
    batch_ids: dict[str, pl.Series]  # by log; as text, oldest first
    histories: list[HistorySnapshot]  # in the order of the model's

    def to_spec(self) -> Spec:
        return {
            "type": STREAM_STATE,
            "model_fingerprint": self.model_fingerprint,
            "idle": self.idle,
            "batch_ids": [{"log": name, "ids": ids} for name, ids in self.batch_ids.items()],
            "histories": [history.to_spec() for history in self.histories],
        }

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(
            model_fingerprint=spec["model_fingerprint"],
            idle=spec["idle"],
            batch_ids={item["log"]: item["ids"] for item in spec["batch_ids"]},
            histories=[HistorySnapshot.from_spec(history) for history in spec["histories"]],
        )
