"""Where GRU-D's decay matters: `python benchmarks/decay.py`.

Each entity has a level that reverts to zero over time, and is read with noise. The label is the level at the cutoff.
The gaps between readings are lognormal. The table gives the test RMSE of `seq_score`, as the mean of some seeds.
"""

import numpy as np
import polars as pl
from sklearn.metrics import root_mean_squared_error

import tabseq

TRAIN_COUNT = 1000
TEST_COUNT = 3000
STEP_COUNT = 12
REVERSION_TIME = 4  # in median gaps
READING_NOISE = 0.5
LOG_GAP_DEVIATIONS = (0, 1, 2)
SEEDS = range(3)


def make_task(log_gap_deviation, seed):
    """The events, X and y. The step after each entity's last reading is its row."""
    rng = np.random.default_rng(seed)
    shape = (TRAIN_COUNT + TEST_COUNT, STEP_COUNT + 1)
    gaps = rng.lognormal(0, log_gap_deviation, shape)
    retention = np.exp(-gaps / REVERSION_TIME)
    levels = rng.normal(size=shape)
    for step in range(1, shape[1]):
        innovation = np.sqrt(1 - retention[:, step] ** 2) * levels[:, step]
        levels[:, step] = retention[:, step] * levels[:, step - 1] + innovation
    times = gaps.cumsum(1)
    readings = levels + READING_NOISE * rng.normal(size=shape)
    log = pl.DataFrame({"id": np.indices(shape)[0].ravel(), "time": times.ravel(), "reading": readings.ravel()})
    X = pl.DataFrame({"id": range(shape[0]), "cutoff": times[:, -1]})
    return tabseq.Events(log, entity="id", time="time"), X, levels[:, -1]


def score_cell(cell, log_gap_deviation, seed):
    events, X, y = make_task(log_gap_deviation, seed)
    network = tabseq.Network(cell=cell)
    encoder = tabseq.SequenceEncoder(
        events, cutoff="cutoff", network=network, split="entity", random_state=seed, verbose=False
    )
    encoder.fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT])
    return root_mean_squared_error(y[TRAIN_COUNT:], encoder.transform(X[TRAIN_COUNT:])["seq_score"])


def main():
    print("| Standard deviation of the log gap | gru-d | gru |\n|---|---|---|")
    for deviation in LOG_GAP_DEVIATIONS:
        errors = [np.mean([score_cell(cell, deviation, seed) for seed in SEEDS]) for cell in ("gru-d", "gru")]
        print(f"| {deviation} | {errors[0]:.4f} | {errors[1]:.4f} |", flush=True)


if __name__ == "__main__":
    main()
