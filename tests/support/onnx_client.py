"""Serves an exported step as the ONNX documentation describes, with NumPy and ONNX Runtime alone.

Usage: python onnx_client.py MODEL.onnx LOG.json ROWS.json OUTPUT.npy

An event has an `id` and a time `t`, and a row has an `id` and a `cutoff`. The output has one vector for each row.
"""

import collections
import itertools
import json
import sys
from operator import itemgetter
from pathlib import Path

import numpy as np
import onnxruntime

MICROSECONDS_PER_SECOND = 1e6


def apply_known_at(event, metadata):
    """Move the event to the time at which it became known."""
    known_at = metadata["known_at"]
    if isinstance(known_at, str):
        delay = max(event[known_at] - event["t"], 0)
        event["known_after"] = delay if metadata["clock"] == "numbers" else delay / MICROSECONDS_PER_SECOND
    else:
        delay = known_at or 0
    event["t"] += delay


def list_visible_steps(log, row):
    """The row's steps in time order. Each is a list of events."""
    events = [event for event in log if event["id"] == row["id"] and event["t"] < row["cutoff"]]
    events.sort(key=itemgetter("t"))
    return [list(step) for _, step in itertools.groupby(events, itemgetter("t"))]


def list_observed_values(step, column):
    return [event[column] for event in step if event[column] is not None]


def pool_values(steps, metadata):
    """The input `values`: the mean of each number, and then the sum of each summed one."""
    aggregations = [(column, np.mean) for column in metadata["numbers"]]
    aggregations += [(column, np.sum) for column in metadata["summed"]]
    values = np.full((len(steps), len(aggregations)), np.nan, np.float32)
    for row_index, step in enumerate(steps):
        for value_index, (column, aggregate) in enumerate(aggregations):
            observed_values = list_observed_values(step, column)
            if observed_values:
                values[row_index, value_index] = aggregate(observed_values)
    return values


def encode_category(category, vocabulary):
    if category not in vocabulary["levels"]:
        return vocabulary["rare"]
    return vocabulary["rare"] + 1 + vocabulary["levels"].index(category)


def pool_categories(steps, metadata):
    """The inputs `codes` and `weights`, padded with weights of zero."""
    shape = (len(steps), len(metadata["categories"]), max(1, *map(len, steps)))
    codes = np.zeros(shape, np.int64)
    weights = np.zeros(shape, np.float32)
    for row_index, step in enumerate(steps):
        for column_index, (column, vocabulary) in enumerate(metadata["categories"].items()):
            categories = list_observed_values(step, column)
            bag = collections.Counter(encode_category(category, vocabulary) for category in categories)
            codes[row_index, column_index, : len(bag)] = list(bag)
            weights[row_index, column_index, : len(bag)] = list(bag.values())
    return codes, weights


class Client:
    """Holds one state for each row."""

    def __init__(self, model_path, row_count):
        self.session = onnxruntime.InferenceSession(model_path)
        self.metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["tabseq"])
        self.latest_times = np.full(row_count, np.nan)
        self.state = {
            graph_input.name: np.zeros((row_count, graph_input.shape[1]), np.float32)
            for graph_input in self.session.get_inputs()
            if graph_input.name.startswith("state.")
        }

    def advance_state(self, steps):
        """`steps` has one step for each row. An empty one leaves its state unchanged."""
        times = np.array([step[0]["t"] if step else np.nan for step in steps], np.float64)
        gaps = np.nan_to_num(times - self.latest_times)
        self._run_graph(steps, time=np.nan_to_num(times), gap=gaps, idle=np.zeros(len(steps)))
        self.latest_times = np.fmax(times, self.latest_times)

    def compute_vectors(self, cutoffs):
        idle_times = np.nan_to_num(cutoffs - self.latest_times)
        zeros = np.zeros(len(cutoffs))
        return self._run_graph([[]] * len(cutoffs), time=zeros, gap=zeros, idle=idle_times)

    def _run_graph(self, steps, **time_inputs):
        codes, weights = pool_categories(steps, self.metadata)
        step_inputs = {
            "count": np.array([len(step) for step in steps], np.float32),
            "values": pool_values(steps, self.metadata),
            "codes": codes,
            "weights": weights,
        }
        vectors, *next_state = self.session.run(None, time_inputs | step_inputs | self.state)
        self.state = dict(zip(self.state, next_state, strict=True))
        return vectors


def main(model_path, log_path, rows_path, output_path):
    log = json.loads(Path(log_path).read_text())
    rows = json.loads(Path(rows_path).read_text())
    client = Client(model_path, len(rows))
    for event in log:
        apply_known_at(event, client.metadata)
    histories = [list_visible_steps(log, row) for row in rows]
    for steps in itertools.zip_longest(*histories, fillvalue=[]):
        client.advance_state(steps)
    np.save(output_path, client.compute_vectors(np.array([row["cutoff"] for row in rows], np.float64)))
    assert not {"torch", "tabseq"} & set(sys.modules)


if __name__ == "__main__":
    main(*sys.argv[1:])
