import gc
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The test workers share the cores, so an idle OpenMP or OpenBLAS thread that spins would delay another worker.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # log2 of the cycle count; 4 is the minimum

settings.register_profile(
    "seeded", derandomize=True, max_examples=20, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# These hold most of the long fits, which finish sooner with one thread for each test worker. The others use all cores.
SINGLE_THREADED_TESTS = {
    "attribution",
    "cli",
    "estimators",
    "evaluation",
    "features",
    "reporting",
    "sequences",
    "serving",
    "training/test_partial_fit.py",
    "validation",
    "test_causal_imputation.py",
    "test_docs.py",
    "test_foundation_models.py",
    "test_pipelines.py",
}

# A worker runs an entire file, so that its cached fits are computed once. These long files start first, in this order,
# so that the workers finish together. The second needs no Numba kernel, and runs while the first compiles them.
FIRST_FILES = [
    "distributed/test_ray.py",
    "nn/test_gpu_kernels.py",
    "nn/test_cpu_kernels.py",
    "test_docs.py",
    "test_pipelines.py",
    "validation/test_later_rows.py",
    "training/test_partial_fit.py",
    "test_promises.py",
    "test_foundation_models.py",
    "test_package.py",
]
TEST_DIRECTORY = Path(__file__).parent


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    ranks = {TEST_DIRECTORY / name: rank for rank, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # each full garbage collection would otherwise traverse all imported libraries


@pytest.fixture(scope="module", autouse=True)
def limit_thread_count(request):
    if not any(request.path.is_relative_to(TEST_DIRECTORY / name) for name in SINGLE_THREADED_TESTS):
        return
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shop():
    import tabseq

    return tabseq.make_events(400)
