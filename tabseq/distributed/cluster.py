"""Connects to a running Ray cluster. tabseq never starts one itself, as Ray's defaults listen on the network."""

import importlib.util
import numbers
from types import ModuleType

from tabseq.errors import InputError


def connect_to_ray(worker_count: int = 1) -> ModuleType:
    """The `ray` module, connected to a cluster with a CPU for each worker."""
    if not isinstance(worker_count, numbers.Integral) or worker_count < 1:
        raise InputError(f"ray_workers={worker_count!r} must be a whole number of 1 or more.")
    if not importlib.util.find_spec("ray"):
        raise InputError(f"ray_workers={worker_count} needs Ray. Install tabseq's ray extra.")
    import ray

    if not ray.is_initialized():
        try:
            ray.init(address="auto")
        except ConnectionError:
            raise InputError(
                f"No Ray cluster is running, and ray_workers={worker_count} needs one. "
                "Start one with `ray start --head`, or set RAY_ADDRESS."
            ) from None
    cpu_count = ray.cluster_resources().get("CPU", 0)
    if worker_count > cpu_count:  # Ray would wait for them indefinitely
        raise InputError(
            f"ray_workers={worker_count}, but the cluster has {cpu_count:g} CPU(s). Ask for fewer, or add nodes."
        )
    return ray
