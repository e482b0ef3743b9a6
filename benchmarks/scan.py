"""Times the fused scan against torch.nn.GRU on one core: forward and backward, with the input projection.

python benchmarks/scan.py
"""

import math
import time
from contextlib import contextmanager

import numpy as np
import torch
from numba import njit
from torch.nn.utils import rnn

from tabseq.nn.ops.cpu import functions as cpu_ops
from tabseq.nn.ops.cpu.matmul import add_product
from tabseq.nn.ragged import compute_offsets

INPUT_WIDTH = 64
LENGTH_DISTRIBUTIONS = {
    "even": [64] * 64,
    "skewed": np.random.default_rng(0).lognormal(2.7, 1.2, 128).clip(1, 400).astype(int).tolist(),
    "few long": [1024] * 4,
}
BUCKET_COUNTS = (2, 4, 8)
PEAK_REPEAT_COUNT = 2000
FLOPS_PER_WEIGHT = 6  # a multiplication and an addition in one forward product and two backward ones


def measure_fastest(functions, round_count=7):
    """Return each function's shortest time in seconds. Calls are interleaved, so other load affects them equally."""
    durations = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            function()
            durations[name].append(time.perf_counter() - start_time)
    return {name: min(seconds) for name, seconds in durations.items()}


@contextmanager
def use_one_thread():
    """It also flushes denormals to zero, as training does."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def prepare_padded_gru(gru, histories, bucket_count):
    bucket_size = math.ceil(len(histories) / bucket_count)
    buckets = [histories[start : start + bucket_size] for start in range(0, len(histories), bucket_size)]
    padded_buckets = [rnn.pad_sequence(bucket).requires_grad_() for bucket in buckets]

    def run_buckets():
        for bucket in padded_buckets:
            gru(bucket)[0].sum().backward()

    return run_buckets


def prepare_packed_gru(gru, histories):
    packed = rnn.pack_sequence(histories)
    packed.data.requires_grad_()
    return lambda: gru(packed)[0].data.sum().backward()


def prepare_fused_scan(gru, histories):
    decay_rate = torch.rand(gru.hidden_size)
    weights = [gru.weight_ih_l0.T, gru.weight_hh_l0.T, gru.bias_ih_l0, decay_rate]
    leaves = [weight.detach().contiguous().clone().requires_grad_() for weight in weights]
    inputs = torch.cat(histories).requires_grad_()
    gaps = torch.rand(len(inputs))
    offsets = compute_offsets(torch.tensor([len(history) for history in histories]))
    state = torch.zeros(len(histories), gru.hidden_size)
    return lambda: cpu_ops.scan_gru_d(inputs, gaps, offsets, state, *leaves).sum().backward()


def prepare_implementations(lengths, units):
    gru = torch.nn.GRU(INPUT_WIDTH, units)
    histories = sorted(torch.randn(sum(lengths), INPUT_WIDTH).split(lengths), key=len, reverse=True)
    functions = {"padded": prepare_padded_gru(gru, histories, 1), "packed": prepare_packed_gru(gru, histories)}
    if len(set(lengths)) > 1:
        functions |= {f"{count} buckets": prepare_padded_gru(gru, histories, count) for count in BUCKET_COUNTS}
    return functions | {"tabseq": prepare_fused_scan(gru, histories)}


def measure_peak_flops():
    """Return the floating-point operations per second of a matrix product that stays in the L1 cache."""

    @njit
    def repeat_product(a, b, out):
        for _ in range(PEAK_REPEAT_COUNT):
            add_product(out, a, b, out)

    a = torch.zeros(24, 96).numpy()  # unlike NumPy, PyTorch aligns its arrays to cache lines
    b = torch.zeros(96, 64).numpy()
    out = torch.zeros(24, 64).numpy()
    seconds = measure_fastest({"product": lambda: repeat_product(a, b, out)})["product"]
    return PEAK_REPEAT_COUNT * 2 * a.size * b.shape[1] / seconds


def print_comparison(units, distribution_name, peak_flops):
    lengths = LENGTH_DISTRIBUTIONS[distribution_name]
    durations = measure_fastest(prepare_implementations(lengths, units))
    gru_rates = {name: sum(lengths) / seconds for name, seconds in durations.items()}
    fused_rate = gru_rates.pop("tabseq")
    best_name = max(gru_rates, key=gru_rates.get)
    weight_count = (INPUT_WIDTH + units) * 3 * units
    cells = [
        str(units),
        distribution_name,
        f"{fused_rate / 1e3:.0f}",
        f"{gru_rates['padded'] / 1e3:.0f}",
        f"{gru_rates[best_name] / 1e3:.0f} ({best_name})",
        f"{fused_rate / gru_rates[best_name]:.1f}×",
        f"{fused_rate * FLOPS_PER_WEIGHT * weight_count / peak_flops:.0%}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    with use_one_thread():
        peak_flops = measure_peak_flops()
        print(f"Peak: {peak_flops / 1e9:.0f} GFLOP/s. Thousands of steps per second:")
        print("| Units | Histories | tabseq | Padded `nn.GRU` | Best `nn.GRU` | Ratio | Fraction of peak |")
        for units in (64, 128):
            for distribution_name in LENGTH_DISTRIBUTIONS:
                print_comparison(units, distribution_name, peak_flops)


if __name__ == "__main__":
    main()
