"""Files saved in each released format still open, and give the outputs that they gave. Never change those files."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tabseq
from format_cases import CASES, STATE_TIME, compute_outputs, flatten_outputs, select_query_entities
from synthetic_logs import compute_output, get_added_features, wrap_log

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
CASE_PATHS = sorted(FORMATS_DIRECTORY.glob("*/cases/*.npz"))
NUMERIC_TIME_DIRECTORY = FORMATS_DIRECTORY / "2"
NUMERIC_TIME_FILES = [
    "SequenceEncoder",
    "SequenceClassifier",
    "SequenceImputer",
    "AnomalyDetector",
    "Forecaster",
    "Stream",
]

for_each_case = pytest.mark.parametrize("path", CASE_PATHS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")


def mark_unchanged_columns(names, float_count):
    """Format 2 gave wrong `lag_same_*` values for ties. A table that has those columns has only floats."""
    is_fixed = np.strings.startswith(names, "lag_same_")
    return ~is_fixed if is_fixed.any() else np.ones(float_count, bool)


def assert_recorded_outputs(expected_path, model_directory):
    actual = flatten_outputs(compute_outputs(expected_path.stem, model_directory))
    with np.load(expected_path) as expected:
        assert set(actual) == set(expected)
        for name, array in actual.items():
            if name.endswith(".floats"):
                is_kept = mark_unchanged_columns(expected[name.replace(".floats", ".columns")], array.shape[1])
                np.testing.assert_allclose(array[:, is_kept], expected[name][:, is_kept], 1e-4, 1e-4, err_msg=name)
            else:
                np.testing.assert_array_equal(array, expected[name], err_msg=name)


def test_every_case_has_a_format_2_file():
    assert {path.stem for path in CASE_PATHS if path.parts[-3] == "2"} == set(CASES)


@for_each_case
def test_saved_case_gives_recorded_outputs(path):
    assert_recorded_outputs(path, path.parent)


@for_each_case
def test_migrated_model_can_be_saved_again_and_still_matches_its_released_state(path, tmp_path):
    for source in [*path.parent.glob("*.parquet"), *path.parent.glob(f"{path.stem}.state.tabseq")]:
        shutil.copy(source, tmp_path)
    tabseq.load(path.with_suffix(".tabseq")).save(tmp_path / f"{path.stem}.tabseq")
    assert_recorded_outputs(path, tmp_path)


def test_migrated_lag_features_stay_float32_and_read_only_own_category():
    directory = FORMATS_DIRECTORY / "2" / "cases"
    case = CASES["lags-shared-category"]
    log = pl.read_parquet(directory / "log.parquet")
    X = case.select_features(pl.read_parquet(directory / "rows.parquet"))
    features = tabseq.load(directory / "lags-shared-category.tabseq", case.wrap_events(log)).transform(X)
    assert set(features.drop(X.columns).dtypes) == {pl.Float32}
    for row in features.iter_rows(named=True):
        own_events = log.filter(pl.col("at") < row["cutoff"], id=row["id"], kind=row["kind"])
        assert row["lag_same_kind_count"] == len(own_events)
        if len(own_events):
            assert row["lag_same_kind_level_max_all"] == pytest.approx(own_events["level"].max())
            assert row["lag_same_kind_level_mean_all"] == pytest.approx(own_events["level"].mean())


def test_migrated_state_keeps_each_category_of_an_entity():
    directory = FORMATS_DIRECTORY / "2" / "cases"
    model = tabseq.load(directory / "lags-shared-category.tabseq")
    stream = tabseq.Stream.load(directory / "lags-shared-category.state.tabseq", model)
    log = select_query_entities(pl.read_parquet(directory / "log.parquet")).filter(pl.col("at") < STATE_TIME)
    pairs = log.select("id", "kind", cutoff=STATE_TIME).unique(maintain_order=True)
    rows = CASES["lags-shared-category"].select_features(pl.read_parquet(directory / "rows.parquet"))
    X = pairs.join(rows.drop(pairs.columns).head(1), how="cross").select(rows.columns)
    columns = ["lag_same_kind_events_since", "lag_same_kind_events_age"]  # unaffected by ties
    expected = tabseq.Stream(model, idle=stream.idle).update(log).transform(X)[columns]
    assert expected.n_unique() > len(stream)
    assert stream.transform(X)[columns].equals(expected)


def test_migrated_encoder_continues_training_and_then_refuses_its_released_state():
    directory = FORMATS_DIRECTORY / "2" / "cases"
    case = CASES["encoder-partial-fit"]
    log = pl.read_parquet(directory / "log.parquet")
    rows = pl.read_parquet(directory / "rows.parquet").with_columns(cutoff=log["at"].max())
    encoder = tabseq.load(directory / "encoder-partial-fit.tabseq", case.wrap_events(log))
    assert encoder.split_ == "entity"
    assert encoder.history_["summary"][0].held_out_loss > 0
    encoder.partial_fit(case.select_features(rows), rows[case.label])
    with pytest.raises(tabseq.InputError, match="another model"):
        tabseq.Stream.load(directory / "encoder-partial-fit.state.tabseq", encoder)


def test_released_encoder_can_be_pretrained():
    directory = FORMATS_DIRECTORY / "2" / "cases"
    case = CASES["encoder-partial-fit"]
    events = case.wrap_events(pl.read_parquet(directory / "log.parquet"))
    rows = pl.read_parquet(directory / "rows.parquet")
    path = directory / "encoder-partial-fit.tabseq"
    encoder = tabseq.SequenceEncoder(events, cutoff="cutoff", pretrained=path, training=tabseq.Training(epochs=2))
    encoder.fit(case.select_features(rows), rows[case.label])
    assert encoder.column_groups_ == tabseq.load(path).column_groups_
    assert list(encoder.column_groups_) == ["state", "trait", "event_count", "idle_time", "forecast", "score"]


def test_released_state_is_refused_by_another_released_model():
    directory = FORMATS_DIRECTORY / "2" / "cases"
    with pytest.raises(tabseq.InputError, match="another model"):
        tabseq.Stream.load(directory / "lags.state.tabseq", tabseq.load(directory / "lags-ties.tabseq"))


def compute_numeric_time_output(name):
    log = pl.read_parquet(NUMERIC_TIME_DIRECTORY / "log.parquet")
    rows = pl.read_parquet(NUMERIC_TIME_DIRECTORY / "rows.parquet")
    path = NUMERIC_TIME_DIRECTORY / f"{name}.tabseq"
    if name == "Stream":
        stream = tabseq.Stream.load(path, tabseq.load(path.with_stem("SequenceEncoder")))
        return get_added_features(stream.transform(rows), rows)
    model = tabseq.load(path, wrap_log(log))
    if name in ("SequenceEncoder", "SequenceClassifier"):
        return compute_output(model, rows)
    table = model.predict(log) if name == "Forecaster" else model.transform(log)
    return table.select(pl.selectors.float()).to_numpy()


@pytest.mark.parametrize("name", NUMERIC_TIME_FILES)
def test_saved_file_with_numeric_time_gives_recorded_output(name):
    with np.load(NUMERIC_TIME_DIRECTORY / "answers.npz") as expected:
        np.testing.assert_allclose(compute_numeric_time_output(name), expected[name], rtol=1e-3, atol=1e-3)
