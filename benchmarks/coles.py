"""Trains pytorch-lifestream's CoLES on a task, and writes each row's vector. Run it with the Python of peers.txt.

    python benchmarks/coles.py TASK_DIRECTORY WIDTH CPU_SECONDS OUTPUT.npy

Like tabseq, it trains on each entity's events before its last training cutoff. It also gets the time between events as
an input, and its last column is the idle time.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ptls.data_load.utils import collate_feature_dict
from ptls.frames.coles import ColesDataset, CoLESModule
from ptls.frames.coles.split_strategy import SampleSlices
from ptls.nn import RnnSeqEncoder, TrxEncoder

EMBEDDING_WIDTH = 32  # tabseq's
SLICES = SampleSlices(split_count=5, cnt_min=5, cnt_max=100)
BATCH_ENTITIES = 32
LEARNING_RATE = 0.004


def read_histories(directory):
    """Each entity's columns as tensors, the rows with their `history` and `end`, and an untrained event encoder."""
    task = json.loads((directory / "task.json").read_text())
    entity = task["entity"]
    log = pd.read_parquet(directory / "events.parquet").sort_values([entity, task["time"]], ignore_index=True)
    rows = pd.read_parquet(directory / "rows.parquet")
    times = log.pop(task["time"])
    log["gap"] = times.groupby(log[entity]).diff().dt.total_seconds().fillna(0)
    numeric_names = [name for name in log if name not in [entity, *task["categorical"]]]
    codes = {name: torch.tensor(pd.factorize(log[name])[0] + 1) for name in task["categorical"]}
    numbers = {name: torch.tensor(log[name].fillna(0).to_numpy(np.float32)) for name in numeric_names}
    columns = codes | numbers | {"event_time": torch.arange(len(log))}
    indices = log.groupby(entity).indices
    histories = {key: {name: column[index] for name, column in columns.items()} for key, index in indices.items()}

    events = pd.DataFrame({entity: log[entity], "time": times, "end": log.groupby(entity).cumcount() + 1})
    rows = pd.merge_asof(
        rows.reset_index().sort_values("cutoff"),
        events.sort_values("time", kind="stable"),
        left_on="cutoff",
        right_on="time",
        by=entity,
        allow_exact_matches=False,
    )
    rows = rows.set_index("index").sort_index().rename(columns={entity: "history"}).dropna(subset="end")
    embeddings = {name: {"in": int(column.max()) + 1, "out": EMBEDDING_WIDTH} for name, column in codes.items()}
    event_encoder = TrxEncoder(embeddings=embeddings, numeric_values=dict.fromkeys(numeric_names, "log"))
    return histories, rows.astype({"end": int}), event_encoder


def train_encoder(encoder, records, cpu_seconds):
    module = CoLESModule(seq_encoder=encoder)
    dataset = ColesDataset(records, SLICES)
    loader = torch.utils.data.DataLoader(dataset, BATCH_ENTITIES, shuffle=True, collate_fn=dataset.collate_fn)
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE)
    deadline = time.process_time() + cpu_seconds
    while True:
        for batch, classes in loader:
            if time.process_time() > deadline:
                return
            optimizer.zero_grad()
            module._loss(module(batch), classes).backward()  # noqa: SLF001 (CoLESModule has no public loss)
            optimizer.step()


@torch.no_grad()
def encode_rows(encoder, histories, rows, vectors):
    encoder.eval()
    encoder.is_reduce_sequence = False
    for key, entity_rows in rows.groupby("history"):
        states = encoder(collate_feature_dict([histories[key]])).payload[0]
        vectors[entity_rows.index, :-1] = states[entity_rows["end"].to_numpy() - 1]
    vectors[rows.index, -1] = np.log1p((rows["cutoff"] - rows["time"]).dt.total_seconds())


def main():
    directory, width, cpu_seconds, output_path = sys.argv[1:]
    torch.manual_seed(0)
    np.random.seed(0)
    histories, rows, event_encoder = read_histories(Path(directory))
    encoder = RnnSeqEncoder(trx_encoder=event_encoder, hidden_size=int(width) - 1, type="gru")
    training_ends = rows[rows["split"] == "train"].groupby("history")["end"].max()
    records = [{name: column[:end] for name, column in histories[key].items()} for key, end in training_ends.items()]
    train_encoder(encoder, records, float(cpu_seconds))
    row_count = len(pd.read_parquet(Path(directory, "rows.parquet"), columns=["split"]))
    vectors = np.zeros((row_count, int(width)), np.float32)
    encode_rows(encoder, histories, rows, vectors)
    np.save(output_path, vectors)


if __name__ == "__main__":
    main()
