"""`set_output`, feature names and tags, with the frames and logs that the estimators take."""

import copy
import functools
from pathlib import Path

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log

LOG = make_log(0).select("level", "t", "kind", "id", "amount")
X, Y = make_rows(0)
SETTINGS = SMALL_SETTINGS | {"training": tabseq.Training(folds=2, epochs=1)}
ROW_TRANSFORMERS = ["LagFeatures", "SequenceEncoder"]
LOG_TRANSFORMERS = ["SequenceImputer", "AnomalyDetector"]
TRANSFORMERS = ROW_TRANSFORMERS + LOG_TRANSFORMERS
ESTIMATORS = [*TRANSFORMERS, "SequenceClassifier", "SequenceRegressor", "Forecaster"]
FRAME_CONVERTERS = [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame}
FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "formats" / "2"


def create_estimator(name):
    if name == "Forecaster":
        return tabseq.Forecaster("level", steps=2, **SETTINGS)
    if name == "AnomalyDetector":
        return tabseq.AnomalyDetector(false_alarm_rate=0.1, **SETTINGS)
    if name == "SequenceImputer":
        return tabseq.SequenceImputer(**SETTINGS)
    if name == "LagFeatures":
        return create_model(name, wrap_log(LOG))
    return create_model(name, wrap_log(LOG), **SETTINGS)


@functools.cache
def fit_estimator(name):
    model = create_estimator(name)
    return model.fit(X, Y) if hasattr(model, "cutoff") else model.fit(wrap_log(LOG))


def get_input_table(model):
    return X if hasattr(model, "cutoff") else LOG


def assert_same_table(actual, expected):
    actual = nw.from_native(actual).to_polars()
    assert actual.schema == expected.schema
    assert actual.fill_nan(None).equals(expected.fill_nan(None))


@pytest.mark.parametrize("convert_frame", FRAME_CONVERTERS)
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_output_type_follows_set_output_then_config_then_input(name, convert_frame):
    model = fit_estimator(name)
    table = convert_frame(get_input_table(model))
    expected = model.transform(get_input_table(model))
    assert type(model.transform(table)) is type(table)
    for output_type, frame_type in FRAME_TYPES.items():
        with sklearn.config_context(transform_output=output_type):
            outputs = [model.transform(table)]
            default_model = copy.copy(model).set_output(transform="default")
            assert type(default_model.transform(table)) is type(table)
        configured_model = copy.copy(model).set_output(transform=output_type)
        configured_model.set_output()  # without an argument, it changes nothing
        outputs.append(configured_model.transform(table))
        for actual in outputs:
            assert type(actual) is frame_type
            assert_same_table(actual, expected)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_fit_transform_of_clone_follows_set_output(name):
    model = clone(create_estimator(name).set_output(transform="pandas"))
    actual = model.fit_transform(X, Y) if name in ROW_TRANSFORMERS else model.fit_transform(wrap_log(LOG))
    assert type(actual) is pd.DataFrame
    assert list(actual.columns) == list(model.get_feature_names_out())


def test_pandas_output_keeps_index_and_large_integers():
    model = copy.copy(fit_estimator("LagFeatures")).set_output(transform="pandas")
    indexed_rows = X[:2].to_pandas().set_axis([9, 4])
    assert list(model.transform(indexed_rows).index) == [9, 4]
    account_rows = X[:2].with_columns(account=pl.Series([2**62 + 1, None]))
    assert model.transform(account_rows)["account"].tolist() == [2**62 + 1, pd.NA]


def test_unsupported_output_type_is_refused():
    with pytest.raises(tabseq.InputError, match="'numpy' is not supported"):
        create_estimator("LagFeatures").set_output(transform="numpy")


def test_stream_keeps_output_type_of_its_model(tmp_path):
    model = copy.copy(fit_estimator("LagFeatures")).set_output(transform="pandas")
    stream = tabseq.Stream(model).update(LOG)
    model.write(X, tmp_path / "features.parquet")
    model.set_output(transform="polars")
    assert pl.read_parquet(tmp_path / "features.parquet").equals(model.transform(X))
    assert type(stream.transform(X.with_columns(cutoff=50))) is pd.DataFrame
    detector = copy.copy(fit_estimator("AnomalyDetector")).set_output(transform="pandas")
    assert type(tabseq.Stream(detector).update(LOG)) is pd.DataFrame


@pytest.mark.parametrize("output_type", FRAME_TYPES)
@pytest.mark.parametrize("table_model", ["lightgbm", make_pipeline(StandardScaler(), LogisticRegression())])
def test_global_output_type_does_not_change_predictions(table_model, output_type):
    model = create_estimator("SequenceClassifier").set_params(model=table_model, network=None)
    expected = clone(model).fit(X, Y).predict_proba(X)
    with sklearn.config_context(transform_output=output_type):
        np.testing.assert_array_equal(model.fit(X, Y).predict_proba(X), expected)
        assert sklearn.get_config()["transform_output"] == output_type


@pytest.mark.parametrize("output_type", FRAME_TYPES)
def test_meta_estimators_use_feature_names(output_type):
    column_transformer = make_column_transformer(
        (create_estimator("LagFeatures"), ["id", "cutoff"]),
        (StandardScaler(), ["size"]),
        verbose_feature_names_out=False,
    )
    pipeline = make_pipeline(column_transformer, StandardScaler()).set_output(transform=output_type)
    actual = pipeline.fit_transform(X.to_pandas())
    assert type(actual) is FRAME_TYPES[output_type]
    assert list(actual.columns) == list(pipeline.get_feature_names_out())
    assert "lag_count" in actual.columns


@pytest.mark.parametrize("name", ESTIMATORS)
def test_feature_names_and_tags(name, tmp_path):
    unfitted_model = create_estimator(name)
    assert not hasattr(unfitted_model, "n_features_in_")
    assert not hasattr(unfitted_model, "feature_names_in_")
    fit_estimator(name).save(tmp_path / "model")
    table = get_input_table(unfitted_model)
    for model in (fit_estimator(name), tabseq.load(tmp_path / "model")):
        assert model.n_features_in_ == table.width
        assert model.feature_names_in_.dtype == object
        assert list(model.feature_names_in_) == table.columns
    tags = get_tags(unfitted_model)
    assert tags.input_tags.allow_nan
    assert tags.input_tags.string
    assert tags.target_tags.required == (name in ("SequenceClassifier", "SequenceRegressor"))
    is_transformer = name in TRANSFORMERS
    assert (tags.transformer_tags is not None) == is_transformer
    assert hasattr(unfitted_model, "set_output") == is_transformer


def test_columns_are_matched_by_name():
    model = fit_estimator("SequenceClassifier")
    reordered_rows = X.select(*reversed(X.columns), extra=pl.lit(1))
    np.testing.assert_array_equal(model.predict_proba(reordered_rows), model.predict_proba(X))
    with pytest.raises(tabseq.InputError, match="no column 'size' in X"):
        model.predict_proba(X.drop("size"))
    with pytest.raises(tabseq.InputError, match="X must be a pandas, Polars or Arrow table"):
        model.predict_proba(X.to_numpy())


def test_entity_column_alone_is_valid_input():
    model = create_estimator("LagFeatures").set_params(cutoff=None)
    assert model.fit(X.select("id")).n_features_in_ == 1


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_get_feature_names_out_validates_its_input(name):
    model = fit_estimator(name)
    table = get_input_table(model)
    assert list(model.get_feature_names_out(table.columns)) == model.transform(table).columns
    with pytest.raises(ValueError, match="input_features is not equal to feature_names_in_"):
        model.get_feature_names_out(table.columns[::-1])
    with pytest.raises(NotFittedError):
        create_estimator(name).get_feature_names_out()


@pytest.mark.filterwarnings("ignore:The imputer saw no values")
@pytest.mark.parametrize("layout", ["csv", "relation", "lazy", "long", "derived", "imputed"])
def test_imputer_names_match_its_output(layout, tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    derived_log = LOG.with_columns(
        received_at=pl.col("t") + pl.col("id") % 3,
        heat=pl.Series(np.ones((len(LOG), 1, 2))),
        note=pl.lit("text"),
        empty=pl.lit(None, pl.Float64),
    )
    events = {
        "csv": wrap_log(tmp_path / "log.csv"),
        "relation": wrap_log(duckdb.connect().from_arrow(LOG.to_arrow())),
        "lazy": wrap_log(LOG.lazy()),
        "long": wrap_log(LOG.unpivot(["level", "amount"], index=["id", "t"]), variable="variable", value="value"),
        "derived": wrap_log(derived_log, known_at="received_at", grid="heat", ignore="note"),
        "imputed": wrap_log(fit_estimator("SequenceImputer").transform(LOG, interval=True)),
    }[layout]
    model = create_estimator("SequenceImputer")
    assert model.fit_transform(events).columns == list(model.get_feature_names_out())


@pytest.mark.parametrize("name", ["SequenceEncoder", "SequenceClassifier", "Forecaster", *LOG_TRANSFORMERS])
def test_format_2_model_has_feature_names(name):
    log = pl.read_parquet(FORMAT_2_DIRECTORY / "log.parquet")
    model = tabseq.load(FORMAT_2_DIRECTORY / f"{name}.tabseq", wrap_log(log))
    table = pl.read_parquet(FORMAT_2_DIRECTORY / "rows.parquet") if hasattr(model, "cutoff") else log
    assert model.n_features_in_ == table.width
    if name in TRANSFORMERS:
        actual = model.set_output(transform="pandas").transform(table.select(*model.feature_names_in_))
        assert list(actual.columns) == list(model.get_feature_names_out())
    assert set(model.feature_names_in_) == set(table.columns)
