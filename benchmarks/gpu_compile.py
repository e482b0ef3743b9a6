"""Compiles the GPU kernels without a GPU, and prints their resource usage: `python benchmarks/gpu_compile.py`."""

import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.gpu_checks import INPUT_OPERATIONS, evaluate_operation, make_arguments
from tabseq.nn.ops.gpu import functions as gpu_ops

ARCHITECTURES = (80, 86, 89, 90)
UNIT_COUNTS = (16, 37, 64, 100, 128, 160, 256, 512)
WARP_SIZE = 32
ROW_FORMAT = "{:6}{:>6}  {:10}{:20}{:>10}{:>15}{:>14}"


class Footprint(NamedTuple):
    kernel: str
    registers: int
    spilled_bytes: int
    shared_bytes: int


def _compile_kernel(kernel: JITFunction, architecture: int, args: tuple, keywords: dict) -> CompiledKernel:
    """What `JITFunction.run` would compile for these arguments, including alignment hints."""
    target = GPUTarget("cuda", architecture, WARP_SIZE)
    backend = make_backend(target)
    bind_arguments = create_function_from_signature(kernel.signature, kernel.params, backend)
    # Triton has no public way to specialize a kernel without a device.
    options, *specialization = kernel._pack_args(backend, keywords, *bind_arguments(*args, **keywords))  # noqa: SLF001
    return triton.compile(ASTSource(kernel, *specialization), target, vars(options))


def _read_footprint(kernel: CompiledKernel) -> Footprint:
    with tempfile.TemporaryDirectory() as directory:
        cubin_path = Path(directory, "kernel.cubin")
        cubin_path.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin_path], text=True)
    register_count, stack_bytes = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    return Footprint(kernel.name, register_count, stack_bytes, kernel.metadata.shared)


def measure_footprints(operation: str, width: int, architecture: int, autocast: bool = False) -> list[Footprint]:
    """One for each kernel that `operation` launches: forward, backward, and the float32 scan's for inference."""
    footprints = []

    def record_launch(kernel: JITFunction, *args: object, grid: object, warmup: bool, **keywords: object) -> None:
        footprints.append(_read_footprint(_compile_kernel(kernel, architecture, args, keywords)))

    args = make_arguments(operation, [2, 1], width, torch.device("cpu"))
    with mock.patch.object(JITFunction, "run", record_launch):
        evaluate_operation(gpu_ops, operation, args, autocast)
        if operation == "scan_gru_d" and not autocast:
            with torch.no_grad():
                gpu_ops.scan_gru_d(*args)
    return footprints


def main() -> None:
    cases = list(itertools.product(["scan_gru_d"], UNIT_COUNTS, (False, True)))
    cases += [(operation, 37, False) for operation in INPUT_OPERATIONS]
    print(ROW_FORMAT.format("arch", "width", "precision", *Footprint._fields))
    for architecture, (operation, width, autocast) in itertools.product(ARCHITECTURES, cases):
        precision = "mixed" if autocast else "float32"
        for footprint in measure_footprints(operation, width, architecture, autocast):
            print(ROW_FORMAT.format(f"sm_{architecture}", width, precision, *footprint), flush=True)


if __name__ == "__main__":
    main()
