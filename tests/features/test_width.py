"""`width=`, for models that take a limited number of columns."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import tabseq
from synthetic_logs import compute_lags, create_model, get_added_features, make_log, make_rows, wrap_log
from tabseq.features.selection import select_columns
from tabseq.preprocess.sampling import SAMPLE_SIZE, sample_indices

LOG = make_log(0)
X, Y = make_rows(0)


def test_informative_columns_precede_duplicates_and_constants():
    features = np.random.default_rng(0).normal(size=(500, 12)).astype(np.float32)
    features[:, 3] = features[:, 7] + 0.01 * features[:, 3]
    features[:, 0] = 1
    ranking = select_columns(features, 99, 2 * features[:, [7]] + features[:, [10]]).tolist()
    assert ranking[0] in (3, 7)
    assert ranking[1] == 10
    assert ranking[-1] == 0
    assert max(ranking.index(3), ranking.index(7)) > 3


def test_wide_table_gets_one_column_per_factor_in_linear_memory():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(200, 8))
    features = np.tile(factors, 750) + 0.1 * rng.normal(size=(200, 6000))
    tracemalloc.start()
    selected = select_columns(features, 8)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(selected % 8) == list(range(8))
    assert peak_bytes < 100e6  # the correlation matrix has 288 MB
    assert select_columns(features, 1, features[:, [4321]]).item() % 8 == 4321 % 8


def test_lag_features_start_with_most_informative_column(tmp_path):
    all_lags = compute_lags(LOG, X)
    y = all_lags["lag_level_second_last"].to_numpy()
    create_model("LagFeatures", wrap_log(LOG), width=6).fit(X, y).save(tmp_path / "model")
    model = tabseq.load(tmp_path / "model", LOG)
    output = model.transform(X)
    assert output.columns == list(model.get_feature_names_out())
    assert output.width == X.width + 6
    assert output.columns[X.width] == "lag_level_second_last"
    assert output.equals(all_lags[output.columns])


@pytest.mark.filterwarnings("ignore:.*repeats the label")
def test_column_whose_rare_values_are_outside_row_sample_is_selected():
    row_count = SAMPLE_SIZE + 100
    log = pl.DataFrame({"id": np.arange(row_count), "t": 0, "noise": np.random.default_rng(0).normal(size=row_count)})
    rows = log.select("id")
    model = tabseq.LagFeatures(wrap_log(log), width=1)
    sorted_rows = model.read_training_data(rows, None, None).dataset.rows
    unsampled_ids = np.delete(sorted_rows.position, sample_indices(row_count))[:5]
    y = rows["id"].is_in(unsampled_ids.tolist())
    model.set_params(events=wrap_log(log.with_columns(chargeback=500 * y.cast(pl.Int64)))).fit(rows, y)
    assert model.get_feature_names_out()[-1].startswith("lag_chargeback")


def test_encoder_starts_with_score_and_selects_other_columns_without_labels():
    output = create_model("SequenceEncoder", wrap_log(LOG), width=5).fit_transform(X, Y)
    relabeled_output = create_model("SequenceEncoder", wrap_log(LOG), width=5).fit_transform(X, Y[::-1])
    assert output.columns[X.width] == "seq_score"
    assert output.width == X.width + 5
    assert output.drop("seq_score").equals(relabeled_output.drop("seq_score"))
    assert np.isfinite(get_added_features(output, X)).all()


def test_sklearn_model_gets_width_columns():
    model = create_model("SequenceClassifier", wrap_log(LOG), model=LogisticRegression(max_iter=2000), width=7)
    model.fit(X, Y)
    assert {member.estimator.n_features_in_ for member in model.ensemble_.members[0]} == {7}
    assert np.mean(model.predict(X) == Y) > 0.6
    with pytest.raises(tabseq.InputError, match="Boosters take every column"):
        model.set_params(model="lightgbm").fit(X, Y)
