"""Triton kernels for CUDA tensors. `functions` wraps them as the operations that `tabseq.nn.ops.reference` defines."""
