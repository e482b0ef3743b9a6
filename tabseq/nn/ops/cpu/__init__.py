"""Fused CPU kernels in Numba. `functions` wraps them as the operations that `tabseq.nn.ops.reference` defines."""
