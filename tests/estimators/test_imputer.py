import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, compute_lags, make_log, make_rows, wrap_log
from tabseq.inference import imputation

KEY_COLUMNS = ["id", "t"]


def make_sensor_log(seed, entity_count=60, step_count=60):
    """Two noisy readings of one random walk, at irregular times; rain, which is mostly zero; and a persistent mode."""
    rng = np.random.default_rng(seed)
    shape = (entity_count, step_count)
    event_count = entity_count * step_count
    intervals = rng.exponential(size=shape)
    signal = (rng.normal(size=shape) * intervals**0.5).cumsum(1).ravel()
    initial_modes = rng.integers(3, size=(entity_count, 1))
    mode_change_counts = (rng.random(shape) < 0.03).cumsum(1)
    mode_codes = (initial_modes + mode_change_counts).ravel() % 3
    return pl.DataFrame(
        {
            "id": np.arange(event_count) // step_count,
            "t": intervals.cumsum(1).ravel(),
            "a": signal + rng.normal(0, 0.1, event_count),
            "b": 100 - 3 * signal + rng.normal(0, 0.3, event_count),
            "rain": (signal - 2).clip(0),
            "mode": np.array(["x", "y", "z"])[mode_codes],
        }
    )


def mask_cells(log):
    """Replace a fifth of the cells outside the key columns with nulls."""
    rng = np.random.default_rng(0)
    for name in log.drop(KEY_COLUMNS).columns:
        is_observed = pl.Series(rng.random(len(log)) > 0.2)
        log = log.with_columns(pl.when(is_observed).then(name).alias(name))
    return log


COMPLETE_LOG = make_sensor_log(1)
MASKED_LOG = mask_cells(COMPLETE_LOG)


def fit_imputer(log, epochs=1, causal=False, **roles):
    training = tabseq.Training(epochs=epochs)
    model = tabseq.SequenceImputer(causal=causal, network=SMALL_SETTINGS["network"], training=training, random_state=0)
    return model.fit(wrap_log(log, **roles))


@pytest.fixture(scope="module")
def imputer():
    return fit_imputer(mask_cells(make_sensor_log(0, entity_count=150)), epochs=10)


@pytest.fixture(scope="module")
def causal_imputer():
    return fit_imputer(mask_cells(make_sensor_log(0, entity_count=150)), epochs=10, causal=True)


def compute_masked_error(imputed_log):
    errors = imputed_log["a"] - COMPLETE_LOG["a"]
    return errors.abs().filter(MASKED_LOG["a"].is_null()).mean()


def test_imputer_beats_interpolation(imputer):
    imputed_log = imputer.transform(MASKED_LOG, interval=True)
    interpolated_log = MASKED_LOG.with_columns(pl.col("a").interpolate_by("t").over("id"))
    assert compute_masked_error(imputed_log) < 0.7 * compute_masked_error(interpolated_log)
    is_correct_mode = imputed_log["mode"] == COMPLETE_LOG["mode"]
    assert is_correct_mode.filter(MASKED_LOG["mode"].is_null()).mean() > 0.9


def test_imputer_fills_nulls_and_preserves_observed_cells(imputer):
    imputed_log = imputer.transform(MASKED_LOG, interval=True)
    assert imputed_log.columns[: MASKED_LOG.width] == MASKED_LOG.columns
    for name in MASKED_LOG.drop(KEY_COLUMNS).columns:
        is_filled = imputed_log[f"{name}__filled"]
        assert is_filled.to_list() == MASKED_LOG[name].is_null().to_list()
        assert imputed_log[name].filter(~is_filled).equals(MASKED_LOG[name].drop_nulls())
        assert not imputed_log[name].has_nulls()


def test_interval_is_calibrated_and_within_observed_range(imputer):
    imputed_log = imputer.transform(MASKED_LOG, interval=True)
    is_covered = pl.col("a").is_between(imputed_log["a__low"], imputed_log["a__high"])
    assert 0.72 < COMPLETE_LOG.select(is_covered.mean()).item() < 0.88
    assert min(imputed_log["rain"].min(), imputed_log["rain__low"].min()) == 0


def test_causal_imputer_beats_forward_fill(causal_imputer):
    forward_filled_log = MASKED_LOG.with_columns(pl.col("a").forward_fill().over("id"))
    assert compute_masked_error(causal_imputer.transform(MASKED_LOG)) < 0.9 * compute_masked_error(forward_filled_log)


@given(null_index=st.integers(0, 100))
@settings(max_examples=5)
def test_only_causal_imputer_ignores_later_events(causal_imputer, imputer, null_index):
    log = mask_cells(make_sensor_log(2, entity_count=2, step_count=600))
    change_time = log.filter(pl.col("a").is_null())["t"][null_index]  # so a filled cell directly precedes the change
    is_unchanged = log["t"] <= change_time
    changed_log = log.with_columns(pl.when(is_unchanged).then(pl.col("a", "b")).otherwise(9).name.keep())

    def has_same_earlier_output(model):
        expected = model.transform(log).filter(is_unchanged)["a", "b", "rain"]
        actual = model.transform(changed_log).filter(is_unchanged)["a", "b", "rain"]
        return np.allclose(expected.to_numpy(), actual.to_numpy(), atol=1e-4)

    assert has_same_earlier_output(causal_imputer)
    assert not has_same_earlier_output(imputer)


def test_output_is_independent_of_row_order_batch_size_and_other_entities(imputer, monkeypatch):
    log = mask_cells(make_sensor_log(2, entity_count=3, step_count=700))
    indices = np.random.default_rng(0).permutation(1400)  # the first two entities
    expected = imputer.transform(log)[indices]
    monkeypatch.setattr(imputation, "BATCH_SIZE", 300)
    actual = imputer.transform(log[indices])
    assert_close(actual["a", "b"], expected["a", "b"])
    assert actual["mode"].equals(expected["mode"])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_imputed_values_do_not_leak_into_features(imputer, suffix, tmp_path):
    X = make_rows(0)[0].select("id", "cutoff")
    imputed_log = imputer.transform(MASKED_LOG, interval=True, every=5)
    path = tmp_path / f"imputed.{suffix}"
    getattr(imputed_log, f"write_{suffix}")(path)
    expected_lags = compute_lags(MASKED_LOG, X)
    assert compute_lags(path, X).equals(expected_lags)
    assert compute_lags(imputed_log, X, ignore="a__filled").equals(expected_lags)
    assert imputer.transform(imputed_log).equals(imputer.transform(MASKED_LOG))


def test_every_and_times_add_rows():
    start_time = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
    event_times = [start_time + dt.timedelta(minutes=minutes) for minutes in (10, 60, 130)]
    log = pl.DataFrame({"id": 1, "t": event_times, "x": [1, 2, 3]})
    model = fit_imputer(log)

    hourly_log = model.transform(log, every=dt.timedelta(hours=1))
    assert hourly_log["t"].dt.strftime("%H:%M").to_list() == ["00:10", "01:00", "02:10", "02:00", "03:00"]
    assert hourly_log["row__added"].to_list() == hourly_log["x__filled"].to_list() == [False] * 3 + [True] * 2

    query_times = pl.DataFrame({"id": [1, 1, 2], "t": [event_times[0], start_time, start_time]})
    extended_log = model.transform(log, times=query_times)
    assert extended_log["id"].to_list() == [1, 1, 1, 1, 2]
    assert extended_log["x"].dtype == pl.Int64
    assert not extended_log["x"].has_nulls()

    with pytest.raises(tabseq.InputError, match="the limit is"):
        model.transform(log, every=dt.timedelta(microseconds=1))


def test_column_without_training_values_is_unchanged_with_warning():
    model = fit_imputer(MASKED_LOG.with_columns(b=pl.lit(None, pl.Float64)).drop("rain"))
    with pytest.warns(tabseq.TabseqWarning, match="'b', 'rain'"):
        assert model.transform(MASKED_LOG)["b", "rain"].equals(MASKED_LOG["b", "rain"])


def make_mixed_type_log():
    log = make_log(0).with_columns(shop=pl.col("t") % 3, flag=pl.col("level") > 0, n=pl.col("t").cast(pl.Int16))
    return mask_cells(log)


def count_nulls(frame):
    return pl.DataFrame(frame).fill_nan(None).null_count().sum_horizontal().item()


def test_pandas_output_keeps_index_and_dtypes():
    dtypes = {"kind": "category", "n": "Int16", "flag": "boolean", "level": "float32"}
    log = make_mixed_type_log().to_pandas().astype(dtypes).set_axis(pd.RangeIndex(900, 0, -1))
    imputed_log = fit_imputer(log, categorical="shop").transform(log)
    assert imputed_log.index.equals(log.index)
    assert imputed_log.dtypes[list(log.columns)].equals(log.dtypes)
    assert count_nulls(imputed_log) == 0


def test_arrow_output_keeps_schema():
    log = make_mixed_type_log().to_arrow()
    imputed_log = fit_imputer(log, categorical="shop").transform(log)
    assert imputed_log.select(log.column_names).schema == log.schema
    assert count_nulls(imputed_log) == 0


def test_long_format_log_is_imputed_in_long_format():
    log = MASKED_LOG.drop("mode").unpivot(index=KEY_COLUMNS)
    imputed_log = fit_imputer(log, variable="variable", value="value").transform(log)
    assert imputed_log["value__filled"].to_list() == log["value"].is_null().to_list()
    assert imputed_log.filter(variable="b", value__filled=True)["value"].median() > 90


def test_saved_imputer_gives_same_output(imputer, tmp_path):
    imputer.save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model").transform(MASKED_LOG).equals(imputer.transform(MASKED_LOG))


def test_empty_log_gives_empty_output(imputer):
    assert imputer.transform(MASKED_LOG[:0]).height == 0
