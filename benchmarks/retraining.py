"""What an encoder forgets, and what it learns, when it continues training on a later period.

    python benchmarks/retraining.py TASKS [--only NAME ...] [--seeds 0 1]

A task's training rows are split at their median cutoff. The losses are those of a quarter of the entities, on which no
model trains: the log loss of `seq_score`, and the loss that the vector's network is trained on. No test row is used.
"""

import argparse
import copy
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from sklearn.metrics import log_loss

import tabseq
from lag_baseline import Task
from quality import make_inputs
from tabseq.nn.noise import Noise
from tabseq.training.pretraining import create_pretraining_loss
from tabseq.training.segments import split_into_segments
from tabseq.training.tensors import create_log_batch
from tabseq.training.windows import Windows

CPU = torch.device("cpu")
CONSOLIDATION = 1000
UPDATE_OPTIONS = {
    "plain fine-tuning": {"replay": 0, "consolidation": 0},
    "replay": {"replay": 1, "consolidation": 0},
    "consolidation": {"replay": 0, "consolidation": CONSOLIDATION},
    "both (default)": {"replay": 1, "consolidation": CONSOLIDATION},
}
SEGMENT_LENGTH = 192  # the steps of a window that are scored
WARMUP_LENGTH = 64
BATCH_SIZE = 1024


@torch.no_grad()
def compute_mean_loss(encoder, windows, loss_function):
    noise = Noise(0, CPU)
    totals = torch.zeros(2)
    for table in windows.draw_epoch(BATCH_SIZE, noise.rng):
        sample = windows.build_sample(table)
        totals += torch.stack(loss_function(encoder, sample, noise, False))
    loss_sum, weight = totals.tolist()
    return loss_sum / weight


def compute_vector_losses(model, X, boundary_time):
    """The self-supervised loss on the steps before `boundary_time`, and on the others."""
    history = model.get_only_history()
    encoder = history.network.to(CPU)
    dataset = history.preprocessor.read_dataset(model.events, X, "cutoff")
    steps = dataset.steps
    batch = create_log_batch(history.schema, steps, CPU)
    is_new_step = steps.time >= boundary_time
    segments = split_into_segments(2 * steps.entity + is_new_step, SEGMENT_LENGTH)
    entity_starts = np.searchsorted(steps.entity, steps.entity[segments.starts])
    window_starts = np.maximum(entity_starts, segments.starts - WARMUP_LENGTH)
    is_new = is_new_step[segments.starts]
    loss_function = create_pretraining_loss(encoder, history.schema, dataset, segments, segments.lengths)
    losses = []
    for selected in (np.flatnonzero(~is_new), np.flatnonzero(is_new)):
        windows = Windows.from_segments(batch, selected, window_starts, segments.ends, SEGMENT_LENGTH + WARMUP_LENGTH)
        losses.append(compute_mean_loss(encoder, windows, loss_function))
    return losses


def evaluate_updates(task, seed):
    """Yields each way of updating, with its four losses and its duration."""
    events, X, y = make_inputs(task)
    X = X.filter(task.train)
    y = y[task.train]
    median_cutoff = X["cutoff"].sort()[len(X) // 2]
    is_new = (X["cutoff"] > median_cutoff).to_numpy()
    is_validation = (X[task.entity].rank("dense") % 4 == 0).to_numpy()
    is_train = ~is_validation
    boundary_time = float(X["cutoff"].filter(~is_new).cast(pl.Datetime("us")).to_physical().max())

    def fit_encoder(row_mask):
        model = tabseq.SequenceEncoder(events, cutoff="cutoff", random_state=seed, verbose=False)
        return model.fit(X.filter(row_mask), y[row_mask])

    old_model = fit_encoder(is_train & ~is_new)
    new_X = X.filter(is_train & is_new)
    new_y = y[is_train & is_new]

    def update_encoder(options):
        return copy.copy(old_model).partial_fit(new_X, new_y, **options)

    model_factories = {"no update": lambda: old_model}
    model_factories |= {name: partial(update_encoder, options) for name, options in UPDATE_OPTIONS.items()}
    model_factories["full refit"] = partial(fit_encoder, is_train)
    for name, create_model in model_factories.items():
        start_time = time.perf_counter()
        model = create_model()
        seconds = time.perf_counter() - start_time
        scores = model.transform(X)["seq_score"].to_numpy()
        score_losses = [log_loss(y[mask], scores[mask]) for mask in (is_validation & ~is_new, is_validation & is_new)]
        vector_losses = compute_vector_losses(model, X.filter(is_validation), boundary_time)
        yield name, *score_losses, *vector_losses, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--only", nargs="+", default=["f1_dnf", "retail_repurchase"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Log | Update | Score, old | Score, new | Vector, old | Vector, new | Seconds |")
    for task_name in arguments.only:
        task = Task.load(arguments.tasks / task_name)
        rows = []
        for seed in arguments.seeds:
            rows += evaluate_updates(task, seed)
        results = pl.DataFrame(rows, orient="row")
        means = results.group_by(results.columns[0], maintain_order=True).mean()
        for update_name, *losses, seconds in means.rows():
            loss_cells = " | ".join(f"{loss:.3f}" for loss in losses)
            print(f"| {task_name} | {update_name} | {loss_cells} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
