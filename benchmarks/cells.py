"""Measures the weight count, speed and score of each cell.

    python benchmarks/cells.py TASKS [--only NAME ...]

Weights and speed are for 8 inputs and 64 units: forward and backward on one core, over histories of skewed lengths.
The convolutional cell's 8 inputs are a 2 × 2 grid and its mask. Scores are of the networks alone, on test rows.
"""

import argparse
import time
from pathlib import Path

import torch

import tabseq
from lag_baseline import Task
from quality import score_networks
from scan import LENGTH_DISTRIBUTIONS, measure_fastest, use_one_thread
from tabseq.nn.cells import GridInputs
from tabseq.nn.ragged import compute_offsets
from tabseq.nn.stacked_rnn import StackedRNN
from tabseq.settings import CELLS

INPUT_WIDTH = 8
GRID = GridInputs(columns=list(range(INPUT_WIDTH)), height=2, width=2)


def create_cell(cell_name):
    grid = GRID if cell_name == "conv-gru" else None
    return StackedRNN(INPUT_WIDTH, tabseq.Network(cell=cell_name), grid).top_cell


def measure_steps_per_second(cell):
    lengths = LENGTH_DISTRIBUTIONS["skewed"]
    step_count = sum(lengths)
    inputs = torch.randn(step_count, INPUT_WIDTH)
    gaps = torch.rand(step_count)
    offsets = compute_offsets(torch.tensor(lengths))
    state = torch.zeros(len(lengths), cell.state_width)
    with use_one_thread():
        durations = measure_fastest({"cell": lambda: cell(inputs, gaps, offsets, state).sum().backward()})
    return step_count / durations["cell"]


def print_cell_row(cell_name, tasks):
    cell = create_cell(cell_name)
    weight_count = sum(weight.numel() for weight in cell.parameters())
    steps_per_second = measure_steps_per_second(cell)
    start_time = time.perf_counter()
    if cell_name == "conv-gru":  # no task has a grid
        scores = [""] * len(tasks)
    else:
        scores = [f"{score_networks(task, 0, tabseq.Network(cell=cell_name)):.4g}" for task in tasks]
    seconds = time.perf_counter() - start_time
    columns = [cell_name, f"{weight_count:,}", f"{steps_per_second / 1e3:,.0f}", *scores, f"{seconds:.0f}"]
    print(f"| {' | '.join(columns)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--only", nargs="+", default=["retail_repurchase", "loan_approval", "engine_life"])
    args = parser.parse_args()
    tasks = [Task.load(args.tasks / name) for name in args.only]
    print("| Cell | Weights | Thousand steps per second |", " | ".join(args.only), "| Seconds |")
    for cell_name in CELLS:
        print_cell_row(cell_name, tasks)


if __name__ == "__main__":
    main()
