"""tabseq works in any state of the user's process, and leaves that state unchanged."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import torch

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_output, create_model, make_log, make_rows, wrap_log
from tabseq.jit import compile_kernel
from tabseq.training.runner import create_task_runner

CPU = torch.device("cpu")
LOG = make_log(0)
X, Y = make_rows(0)


def compute_encoder_output(events=None, **network_settings):
    network = tabseq.Network(units=8, embedding=4, **network_settings)
    encoder = create_model("SequenceEncoder", events or wrap_log(LOG), network=network).fit(X, Y)
    return compute_output(encoder, X)


def select_floats(table):
    return table.select(pl.selectors.float()).to_numpy()


OUTPUT_FUNCTIONS = {
    "encoder": compute_encoder_output,
    "text": lambda: compute_encoder_output(wrap_log(LOG, text="kind"), cell="ln-gru", readout="attention"),
    "imputer": lambda: select_floats(
        tabseq.SequenceImputer(**SMALL_SETTINGS).fit_transform(wrap_log(LOG), interval=True)
    ),
    "detector": lambda: select_floats(tabseq.AnomalyDetector(**SMALL_SETTINGS).fit_transform(wrap_log(LOG))),
    "forecaster": lambda: select_floats(
        tabseq.Forecaster("level", steps=3, **SMALL_SETTINGS).fit(wrap_log(LOG)).predict(LOG)
    ),
}


@pytest.mark.filterwarnings("ignore::tabseq.TabseqWarning")
@pytest.mark.parametrize("name", OUTPUT_FUNCTIONS)
def test_default_dtype_does_not_change_results(name):
    expected = OUTPUT_FUNCTIONS[name]()
    torch.set_default_dtype(torch.float64)
    try:
        actual = OUTPUT_FUNCTIONS[name]()
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(actual, expected)


@pytest.fixture
def three_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(original_count)


def get_default_thread_count():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def test_workers_use_one_thread_without_changing_the_default(three_threads):
    results = create_task_runner(CPU).run_tasks([lambda: (torch.get_num_threads(), get_default_thread_count())])
    assert results == [(1, 3)]


def test_concurrent_fits_agree_and_leave_torch_state_unchanged(three_threads):
    expected = compute_encoder_output()
    random_state = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: (compute_encoder_output(), torch.get_num_threads()), range(3)))
    for actual, thread_count in results:
        np.testing.assert_array_equal(actual, expected)
        assert thread_count == 3
    assert torch.get_num_threads() == get_default_thread_count() == 3
    assert torch.equal(torch.get_rng_state(), random_state)


def wait_for_cancellation(budget, outcomes):
    outcomes.append(budget.cancelled.wait(30))


def test_sigint_cancels_training():
    outcomes = []

    def send_interrupt(budget):
        threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        wait_for_cancellation(budget, outcomes)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)  # SA_RESTART, as Polars sets it
    try:
        with pytest.raises(KeyboardInterrupt):
            create_task_runner(CPU).run_within_budget({"job": send_interrupt}, None, verbose=False)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert outcomes == [True]


def test_failed_job_cancels_earlier_jobs(three_threads):
    outcomes = []
    jobs = {"slow": lambda budget: wait_for_cancellation(budget, outcomes), "failing": lambda budget: 1 / 0}
    with pytest.raises(ZeroDivisionError):
        create_task_runner(CPU).run_within_budget(jobs, None, verbose=False)
    assert outcomes == [True]


def test_kernel_compiles_without_a_writable_cache_directory(monkeypatch):
    def refuse_directory(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse_directory)
    kernel = compile_kernel()(lambda value: value + 1)
    assert kernel(1) == 2
    assert kernel.stats.cache_path is None


def test_truncated_checkpoint_is_refused(tmp_path):
    model = create_model("SequenceEncoder", wrap_log(LOG), checkpoint=tmp_path).fit(X)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for size in (0, 20, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(tabseq.InputError, match=f"{path.name}.* is damaged"):
            model.fit(X)
