"""Which implementation of the operations a CUDA tensor gets."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from tabseq import TabseqWarning
from tabseq.nn.ops import dispatch, reference

pytest.importorskip("triton")


@pytest.fixture
def cuda_tensor():
    dispatch._load_cuda_ops.cache_clear()
    yield SimpleNamespace(is_cpu=False, is_cuda=True, device=torch.device("cuda"))
    dispatch._load_cuda_ops.cache_clear()


@pytest.fixture
def launch_test_kernel(monkeypatch):
    mock = Mock()
    monkeypatch.setattr("tabseq.nn.ops.gpu.functions.launch_test_kernel", mock)
    return mock


def test_cuda_selects_triton_kernels(cuda_tensor, launch_test_kernel):
    assert dispatch.select_ops(cuda_tensor) is import_module("tabseq.nn.ops.gpu.functions")


def test_rocm_selects_reference(cuda_tensor, launch_test_kernel, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert dispatch.select_ops(cuda_tensor) is reference


def test_missing_c_compiler_selects_reference(cuda_tensor, launch_test_kernel):
    launch_test_kernel.side_effect = RuntimeError("Failed to find C compiler.")
    with pytest.warns(TabseqWarning, match="C compiler"):
        assert dispatch.select_ops(cuda_tensor) is reference


def test_missing_triton_selects_reference(cuda_tensor, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert dispatch.select_ops(cuda_tensor) is reference


@pytest.mark.parametrize("module_name", ["single_step", "cpu.functions", "gpu.functions"])
def test_implementation_has_every_operation(module_name):
    ops = import_module(f"tabseq.nn.ops.{module_name}")
    assert [name for name in reference.__all__ if not hasattr(ops, name)] == []
