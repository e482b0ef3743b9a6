"""Results on Ray equal local ones. These tests start their own Ray, which talks only to the loopback address."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import tabseq
from related_logs import make_related_rows, make_tables
from synthetic_logs import (
    SMALL_SETTINGS,
    assert_close,
    compute_output,
    create_model,
    get_added_features,
    make_log,
    make_rows,
    wrap_log,
)
from tabseq import cli
from tabseq.distributed import sources

LOG = make_log(0)
X, Y = make_rows(0)
NEW_ROWS, _ = make_rows(1, entity_count=70)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:  # sockets need a short path
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On any system, this makes the node's address the loopback one, not that of its route to 8.8.8.8.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        # PyTorch would ask the name server what the loopback address is called.
        patch.setenv("RES_OPTIONS", "attempts:0")
        assert "ray" not in sys.modules, "Ray reads those variables when it is imported"
        import ray

        ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**28, _temp_dir=home)
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        yield
        ray.shutdown()


def test_encode_command_matches_local_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_model("SequenceEncoder", wrap_log(LOG)).fit(X, Y)
    model.save("model")
    for index, part in enumerate(LOG.iter_slices(400)):
        part.write_parquet(f"log{index}.parquet")
    NEW_ROWS.with_columns(pl.col("id").cast(pl.String)).write_parquet("rows.parquet")
    arguments = "encode log*.parquet --load model --rows rows.parquet --ray-workers 2 -o out.parquet"
    cli.app(arguments.split(), standalone_mode=False)
    actual = get_added_features(pl.read_parquet("out.parquet"), NEW_ROWS)
    assert_close(actual, compute_output(model, NEW_ROWS))


def test_parquet_directory_matches_local_result(tmp_path):
    parts = list(LOG.iter_slices(100))
    files = {
        "day=1/a.parquet": parts[0].drop("amount").cast({"id": pl.Int32}),
        "day=1/b [1].parquet": parts[1].cast({"level": pl.Float32, "kind": pl.Categorical}),
        "day=2/.hidden.parquet": parts[2].select(reversed(LOG.columns)),
        "day=2/_underscore.parquet": parts[3].rename({"level": "Level"}),
        "day=2/other.pq": parts[4],
        "day=2/empty.parquet": LOG[:0],
        "day=late/c.parquet": parts[5].with_columns(wait=pl.duration(seconds="t"), kind=None),
    }
    for name, part in files.items():
        part.write_parquet(tmp_path / name, mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    model = create_model("LagFeatures", wrap_log(tmp_path)).fit(X)
    expected = model.transform(NEW_ROWS)
    columns = model.get_only_history().preprocessor.schema.columns
    assert {"amount", "day", "wait"} <= {column.name for column in columns}
    assert model.set_params(ray_workers=2).transform(NEW_ROWS).equals(expected)


def test_composite_key_from_lookup_matches_local_result(tmp_path):
    LOG.write_parquet(tmp_path / "log.parquet")
    lookups = {
        "kind": pl.DataFrame({"kind": ["k2", "k3", "k4"], "family": ["k2", "k2", "k4"], "price": [1.0, 2, 3]}),
        "id": wrap_log(LOG.select("id", "t", "level")[::7]),
    }
    events = wrap_log(tmp_path / "log.parquet", lookups=lookups).key_by("id", kind="kind.family")
    rows = NEW_ROWS.with_columns(pl.col("kind").replace("k3", None))
    model = create_model("LagFeatures", events).fit(X)
    expected = model.transform(rows)
    assert expected["lag_count"].max() > 0
    assert model.set_params(ray_workers=2).transform(rows).equals(expected)


def test_several_keys_with_lookup_match_local_result(tmp_path):
    make_tables(0)["payments"].write_parquet(tmp_path / "payments.parquet")
    shops = pl.DataFrame({"shop": range(12), "town": [1, 2, 3] * 4, "area": np.arange(12.0)})
    payments = wrap_log(tmp_path / "payments.parquet", lookups={"shop": shops})
    logs = {"card": payments, "town": payments.key_by(shop="shop.town")}
    rows, y = make_related_rows(0)
    model = create_model("SequenceEncoder", logs, training=tabseq.Training(folds=2, epochs=1)).fit(rows, y)
    expected = compute_output(model, rows)
    with mock.patch.object(sources, "collect_table", wraps=sources.collect_table) as collect_table:
        assert_close(compute_output(model.set_params(ray_workers=2), rows), expected)
    assert not any(call.args[0].row_count for call in collect_table.call_args_list), "the driver read the log"


def test_window_features_match_local_result():
    rows, _ = make_related_rows(0)
    payments = wrap_log(make_tables(0)["payments"], known_at=1)
    logs = {"card": payments, "shop": payments.key_by("shop")}
    model = tabseq.WindowFeatures(logs, cutoff="cutoff", windows=[3, 20])
    expected = model.fit_transform(rows)
    assert_frame_equal(model.set_params(ray_workers=2).transform(rows), expected)


def test_killed_worker_leaves_result_unchanged(tmp_path):
    driver_pid = os.getpid()
    marker_path = tmp_path / "killed"

    class CrashingLagFeatures(tabseq.LagFeatures):
        def create_recurrence(self):
            if os.getpid() != driver_pid and not marker_path.exists():
                marker_path.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().create_recurrence()

    logs = {"a": wrap_log(LOG[:880]), "b": wrap_log(LOG[880:882].to_pandas())}
    model = CrashingLagFeatures(logs, cutoff="cutoff").fit(X)
    expected = model.transform(NEW_ROWS)
    assert model.set_params(ray_workers=2).transform(NEW_ROWS).equals(expected)
    assert marker_path.exists()


def test_imputer_matches_local_result():
    rules = {"amount": tabseq.ImputationRule(bounds=(1, 2), max_gap=1)}
    imputer = tabseq.SequenceImputer(rules=rules, **SMALL_SETTINGS).fit(wrap_log(LOG))
    expected = imputer.transform(LOG, interval=True, distance=True, every=10)
    actual = imputer.set_params(ray_workers=2).transform(LOG, interval=True, distance=True, every=10)
    assert actual.schema == expected.schema
    assert actual.select(pl.exclude(pl.Float64)).equals(expected.select(pl.exclude(pl.Float64)))
    assert_close(actual.select(pl.col(pl.Float64)), expected.select(pl.col(pl.Float64)), 1e-3)


def test_data_parallel_training_matches_local_training():
    events = wrap_log(make_log(0, 600, 9000))
    rows, y = make_rows(0, 600, 1500)
    settings = {"cutoff": "cutoff", "training": tabseq.Training(folds=2, epochs=4), "random_state": 0, "verbose": False}
    local_model = tabseq.SequenceEncoder(events, **settings).fit(rows, y)
    ray_model = tabseq.SequenceEncoder(events, ray_workers=2, **settings).fit(rows, y)
    for name, local_records in local_model.history_.items():
        ray_records = ray_model.history_[name]
        assert ray_records[0].held_out_loss == pytest.approx(local_records[0].held_out_loss, 1e-4)
        # Both workers' steps count toward one budget, and each has half of a batch.
        assert ray_records[1].steps == pytest.approx(local_records[1].steps, 0.1)
    local_score = roc_auc_score(y, local_model.transform(rows)["seq_score"])
    ray_score = roc_auc_score(y, ray_model.set_params(ray_workers=None).transform(rows)["seq_score"])
    assert ray_score > max(0.8, local_score - 0.03)
    importance = ray_model.get_only_history().network.importance
    assert np.isfinite(importance["backbone.embeddings"]).all()


def test_too_many_workers_are_refused():
    model = create_model("LagFeatures", wrap_log(LOG)).fit(X)
    with pytest.raises(tabseq.InputError, match="has 2 CPU"):
        model.set_params(ray_workers=3).transform(X)


def test_worker_raises_input_error_on_driver():
    model = create_model("LagFeatures", wrap_log(LOG)).fit(X)
    with pytest.raises(tabseq.InputError, match="no column 'level'"):
        compute_output(model.set_params(ray_workers=2), X, LOG.drop("level"))
