"""Times other libraries. The benchmarks run this file with the Python of the environment in peers.txt."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

WINDOW_LENGTH = 48  # steps in each window that PyPOTS reads
BATCH_STEPS = 4096  # tabseq's default batch size
HIDDEN_UNITS = 64  # tabseq's default
COLES_BATCH_COUNT = 50
VECTORISED_PRIMITIVES = ["count", "sum", "mean", "std", "min", "max", "num_unique"]


def run_peer(python, peer_name, *arguments, threads=None):
    """Run one of `PEERS` with the interpreter `python`, and return its measurements."""
    environment = dict(os.environ)
    if threads:
        environment["OMP_NUM_THREADS"] = str(threads)
    command = [python, __file__, peer_name, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode:
        raise RuntimeError(process.stderr[-3000:])
    return json.loads(process.stdout.splitlines()[-1])


def make_padded_windows(log, entity, columns, length):
    """Standardise a sorted Polars log, and split it into NaN-padded windows of shape (window, step, column)."""
    values = log.select(columns).to_numpy().astype(np.float32)
    values = (values - np.nanmean(values, 0)) / (np.nanstd(values, 0) + 1e-6)
    history_lengths = log[entity].rle().struct.field("len")
    step_index = np.concatenate([np.arange(step_count) for step_count in history_lengths]) % length
    is_window_start = step_index == 0
    window_index = is_window_start.cumsum() - 1
    windows = np.full((is_window_start.sum(), length, len(columns)), np.nan, np.float32)
    windows[window_index, step_index] = values
    return windows


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def read_task_spec(task_directory):
    return json.loads(Path(task_directory, "task.json").read_text())


def time_saits(windows_path):
    """Time one epoch."""
    from pypots.imputation import SAITS

    windows = np.load(windows_path)
    model = SAITS(
        *windows.shape[1:], n_layers=2, d_model=256, n_heads=4, d_k=64, d_v=64, d_ffn=128, epochs=1, device="cpu"
    )
    return {"seconds": measure_seconds(lambda: model.fit({"X": windows}))}


def time_grud(windows_path):
    """Time one additional epoch, which excludes the set-up."""
    from pypots.classification import GRUD

    windows = np.load(windows_path)
    window_count, step_count, column_count = windows.shape
    dataset = {"X": windows, "y": np.arange(window_count) % 2}
    batch_size = BATCH_STEPS // WINDOW_LENGTH

    def fit_model(epochs):
        GRUD(step_count, column_count, 2, HIDDEN_UNITS, batch_size=batch_size, epochs=epochs, device="cpu").fit(dataset)

    fit_model(1)  # warm-up
    three_epoch_seconds = measure_seconds(lambda: fit_model(3))
    one_epoch_seconds = measure_seconds(lambda: fit_model(1))
    return {"seconds": (three_epoch_seconds - one_epoch_seconds) / 2, "steps": window_count * step_count}


def split_by_entity(columns, history_lengths):
    """Convert a dict of column tensors, sorted by entity, to one such dict for each entity."""
    split_columns = [column.split(history_lengths) for column in columns.values()]
    return [dict(zip(columns, history, strict=True)) for history in zip(*split_columns, strict=True)]


def time_lifestream(task_directory):
    """Measure events per second in CoLES training and in one encoding pass, from tensors already in memory."""
    import pandas as pd
    import torch
    from ptls.data_load.utils import collate_feature_dict
    from ptls.frames.coles import ColesDataset, CoLESModule
    from ptls.frames.coles.split_strategy import SampleSlices
    from ptls.nn import RnnSeqEncoder, TrxEncoder

    task = read_task_spec(task_directory)
    key_columns = [task["entity"], task["time"]]
    log = pd.read_parquet(Path(task_directory, "events.parquet")).sort_values(key_columns)
    numeric_columns = [name for name in log if name not in key_columns + task["categorical"]]
    category_codes = {name: torch.tensor(pd.factorize(log[name])[0] + 1) for name in task["categorical"]}
    numeric_values = {name: torch.tensor(log[name].to_numpy(np.float32)) for name in numeric_columns}
    columns = category_codes | numeric_values | {"event_time": torch.arange(len(log))}
    records = split_by_entity(columns, log.groupby(task["entity"]).size().tolist())

    embeddings = {name: {"in": int(codes.max()) + 1, "out": 32} for name, codes in category_codes.items()}
    event_encoder = TrxEncoder(embeddings=embeddings, numeric_values=dict.fromkeys(numeric_columns, "log"))
    encoder = RnnSeqEncoder(trx_encoder=event_encoder, hidden_size=HIDDEN_UNITS, type="gru")
    module = CoLESModule(seq_encoder=encoder)
    dataset = ColesDataset(records, SampleSlices(2, 5, 200))
    optimizer = torch.optim.Adam(module.parameters())
    batch_event_counts = []

    def train_batches():
        loader = torch.utils.data.DataLoader(dataset, 128, shuffle=True, collate_fn=dataset.collate_fn)
        for batch, classes in itertools.islice(loader, COLES_BATCH_COUNT):
            optimizer.zero_grad()
            module._loss(module(batch), classes).backward()  # noqa: SLF001 (CoLESModule has no public loss)
            optimizer.step()
            batch_event_counts.append(int(batch.seq_lens.sum()))

    def encode_records():
        sorted_records = sorted(records, key=lambda record: len(record["event_time"]))  # minimises padding
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(sorted_records, 256, collate_fn=collate_feature_dict):
                encoder.eval()(batch)

    training_seconds = measure_seconds(train_batches)
    encoding_seconds = measure_seconds(encode_records)
    return {"training": sum(batch_event_counts) / training_seconds, "encoding": len(log) / encoding_seconds}


def time_featuretools(task_directory):
    """Return (feature count, seconds) for its default aggregations, and for only those that pandas vectorises."""
    import featuretools as ft
    import pandas as pd

    task = read_task_spec(task_directory)

    def count_computed_features(primitives):
        log = pd.read_parquet(Path(task_directory, "events.parquet"))
        rows = pd.read_parquet(Path(task_directory, "rows.parquet"))
        logical_types = dict.fromkeys(task["categorical"], "Categorical")
        entity_set = ft.EntitySet()
        entity_set.add_dataframe(log, "events", "n", logical_types, make_index=True, time_index=task["time"])
        entity_set.normalize_dataframe("events", "entities", task["entity"])
        _, feature_definitions = ft.dfs(
            entityset=entity_set,
            target_dataframe_name="entities",
            cutoff_time=rows[[task["entity"], "cutoff"]].rename(columns={"cutoff": "time"}),
            include_cutoff_time=False,
            agg_primitives=primitives,
            trans_primitives=[],
            max_depth=1,
        )
        return len(feature_definitions)

    def time_primitives(primitives):
        start_time = time.perf_counter()
        feature_count = count_computed_features(primitives)
        return feature_count, time.perf_counter() - start_time

    return {"default": time_primitives(None), "vectorised": time_primitives(VECTORISED_PRIMITIVES)}


PEERS = {"saits": time_saits, "grud": time_grud, "lifestream": time_lifestream, "featuretools": time_featuretools}

if __name__ == "__main__":
    time_peer = PEERS[sys.argv[1]]
    print(json.dumps(time_peer(*sys.argv[2:])))
