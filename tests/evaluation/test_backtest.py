import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import QuantileRegressor

import tabseq
from related_logs import make_related_rows, make_tables, wrap_tables
from synthetic_logs import create_model, make_log, wrap_log
from tabseq.estimators.sequence_model import SequenceModel
from tabseq.evaluation import backtest as backtest_module
from tabseq.evaluation.ranking import compute_decile_lifts
from tabseq.preprocess.labels import Labels

pytestmark = pytest.mark.filterwarnings("ignore:.*passes the end of the log")

LOG = make_log(0)
EVENTS = wrap_log(LOG)
RNG = np.random.default_rng(0)
X = pl.DataFrame({"id": np.tile(np.arange(50), 6), "cutoff": np.repeat(np.arange(15, 45, 5), 50)})
X = X.with_columns(size=RNG.normal(size=300)).sample(fraction=1, shuffle=True, seed=0)
SIGNAL = 2 * X["size"].to_numpy() + RNG.normal(size=300)
Y = (SIGNAL > 0.5).astype(int)
QUICK_SETTINGS = {"horizon": 5, "model_params": {"n_estimators": 10}, "training": tabseq.Training(folds=3, epochs=1)}


def create_trees(class_name="SequenceClassifier", events=EVENTS, **arguments):
    return create_model(class_name, events, **QUICK_SETTINGS | {"network": None} | arguments)


@pytest.fixture(scope="module")
def model():
    return create_model("SequenceClassifier", EVENTS, **QUICK_SETTINGS)


@pytest.fixture(scope="module")
def backtest(model):
    return tabseq.run_backtest(model, X, Y, period_count=2)


@pytest.fixture
def recorded_periods(monkeypatch):
    """Replaces the fits: the model's score is X's `size`, and the baselines' are zero."""
    periods = []

    def score_by_size(model, data, train_indices, test_indices):
        periods.append((train_indices, test_indices))
        scores = np.asarray(data.X["size"])[test_indices, None]
        return {"model": scores, "lag_trees": 0 * scores, "constant": 0 * scores}

    monkeypatch.setattr(backtest_module, "score_period", score_by_size)
    return periods


def test_predictions_are_those_of_fits_on_earlier_rows(model, backtest):
    assert not hasattr(model, "histories_")
    is_train = (X["cutoff"] <= 30).to_numpy()
    predictions = backtest.predictions.filter(period_start=35)
    rows = X[predictions["row_index"]]
    assert rows.equals(X.filter(cutoff=35))
    assert predictions["id", "cutoff"].equals(rows["id", "cutoff"])
    earlier_events = wrap_log(LOG.filter(pl.col("t") < 35))
    for column, network in {"probability_1": model.network, "lag_trees_probability_1": None}.items():
        refitted = clone(model).set_params(events=earlier_events, network=network).fit(X.filter(is_train), Y[is_train])
        np.testing.assert_allclose(predictions[column], refitted.predict_proba(rows)[:, 1], rtol=1e-5)


def test_table_and_gain_agree_with_predictions(backtest):
    assert backtest.table["period_start", "train_row_count", "row_count"].rows() == [(35, 200, 50), (40, 250, 50)]
    for period in backtest.table.rows(named=True):
        rows = backtest.predictions.filter(period_start=period["period_start"])
        y_true = Y[rows["row_index"]]
        probabilities = rows["probability_1"].to_numpy()
        expected = {
            "base_rate": y_true.mean(),
            "mean_prediction": probabilities.mean(),
            "model": metrics.roc_auc_score(y_true, probabilities),
            "lag_trees": metrics.roc_auc_score(y_true, rows["lag_trees_probability_1"]),
            "constant": 0.5,
            "average_precision": metrics.average_precision_score(y_true, probabilities),
            "top_decile_lift": y_true[np.argsort(-probabilities)[:5]].mean() / y_true.mean(),
            "calibration_error": np.abs(
                (probabilities - y_true)[probabilities.argsort()].reshape(10, 5).mean(1)
            ).mean(),
        }
        assert {name: period[name] for name in expected} == pytest.approx(expected)
    expected_gain = 1 - (1 - backtest.table["model"].mean()) / (1 - backtest.table["lag_trees"].mean())
    assert backtest.interval[0] < backtest.gain == pytest.approx(expected_gain)
    assert backtest.gain < backtest.interval[1]
    assert backtest.beats_constant


def test_backtest_prints_every_period_and_shows_in_notebook(backtest):
    for text in (repr(backtest), backtest._repr_html_()):
        assert all(f"{score:#.4g}" in text for score in backtest.table["model"])
        assert "95% interval" in text
    assert backtest._repr_html_().count("<tr>") == 4


@pytest.mark.parametrize(("horizon", "last_train_cutoff"), [(0, 35), (5, 35), (6, 30), (10, 30), (None, 35)])
def test_training_rows_end_one_horizon_before_period(recorded_periods, horizon, last_train_cutoff):
    result = tabseq.run_backtest(create_trees(horizon=horizon), X, Y, period_count=1)
    ((train_indices, _),) = recorded_periods
    np.testing.assert_array_equal(train_indices, np.flatnonzero(X["cutoff"] <= last_train_cutoff))
    assert ("estimated" in repr(result)) == (horizon is None)


def test_continuous_cutoffs_of_pandas_rows_give_periods_of_equal_size(recorded_periods):
    events, rows, y = tabseq.make_events(200)
    frame = rows.with_columns(size=RNG.normal(size=200)).to_pandas().set_index("customer")
    result = tabseq.run_backtest(create_trees(events=events, cutoff="as_of", horizon="10d"), frame, y)
    assert result.table["row_count"].to_list() == [20] * 4
    assert result.predictions["customer", "as_of"].equals(rows.top_k(80, by="as_of").sort("customer").drop("plan"))
    for (train_indices, _), start in zip(recorded_periods, result.table["period_start"], strict=True):
        np.testing.assert_array_equal(train_indices, np.flatnonzero(rows["as_of"] <= start - dt.timedelta(days=10)))


def test_scored_rows_whose_horizon_passes_end_of_log_cause_warning(recorded_periods):
    with pytest.warns(tabseq.TabseqWarning, match="For 100 of 200 labelled rows, horizon=6 passes"):
        tabseq.run_backtest(create_trees(horizon=6), X, Y)


def test_encoder_that_has_read_scored_period_causes_warning(recorded_periods):
    encoder = create_model("SequenceEncoder", EVENTS, training=tabseq.Training(epochs=1)).fit(X)
    with pytest.warns(tabseq.TabseqWarning, match="pretrained= was fitted on events of the backtest's periods"):
        tabseq.run_backtest(create_trees(pretrained=encoder), X, Y)


def test_result_ignores_row_order(recorded_periods):
    result = tabseq.run_backtest(create_trees(), X, Y)
    reversed_result = tabseq.run_backtest(create_trees(), X.reverse(), Y[::-1])
    assert result.table.equals(reversed_result.table)
    assert result.interval == reversed_result.interval


def test_period_with_one_class_has_null_scores_and_no_effect_on_gain(recorded_periods):
    y = np.where(X["cutoff"] == 40, 0, Y)
    result = tabseq.run_backtest(create_trees(), X, y, period_count=2)
    assert result.table["base_rate", "model", "average_precision", "top_decile_lift"].row(1) == (0, None, None, None)
    assert result.gain == pytest.approx(1 - (1 - result.table["model"][0]) / 0.5)
    only_period = tabseq.run_backtest(create_trees(), X, y, period_count=1)
    assert (only_period.gain, only_period.lift) == (None, None)
    assert "AUROC is undefined" in repr(only_period)


def test_unlabelled_rows_are_not_scored(recorded_periods):
    y = np.where((X["cutoff"] == 40) | (X["id"] < 10), np.nan, Y)
    result = tabseq.run_backtest(create_trees(), X, y, period_count=1)
    assert result.table["period_start", "train_row_count", "row_count"].row(0) == (35, 160, 40)


def test_weights_and_groups_reach_fit_and_class_weight_leaves_base_rate(monkeypatch):
    fit = SequenceModel.fit
    fit_arguments = []

    def record_fit(model, *arguments):
        fit_arguments.append(arguments)
        return fit(model, *arguments)

    monkeypatch.setattr(SequenceModel, "fit", record_fit)
    weights = 1 + X["id"] % 3
    groups = X["id"] // 2
    y = np.where(SIGNAL > 2, "yes", "no")
    model = create_trees(class_weight="balanced")
    result = tabseq.run_backtest(model, X, y, period_count=1, sample_weight=weights, groups=groups)
    ((X_train, _, train_weights, train_groups),) = fit_arguments  # a model without networks is its own lag trees
    np.testing.assert_array_equal([train_weights, train_groups], [1 + X_train["id"] % 3, X_train["id"] // 2])
    rows = result.predictions
    row_weights = weights[rows["row_index"]]
    assert result.table["base_rate"].item() == pytest.approx(np.average(rows["y_true"] == "yes", weights=row_weights))
    expected_score = metrics.roc_auc_score(rows["y_true"], rows["probability_yes"], sample_weight=row_weights)
    assert result.table["model"].item() == pytest.approx(expected_score)


def test_class_that_first_occurs_in_scored_period_gets_small_probability():
    y = np.where((X["cutoff"] == 40) & (X["id"] < 5), "b", np.where(Y, "c", "a"))
    result = tabseq.run_backtest(create_trees(class_weight={"b": 1}), X, y, period_count=1)
    rows = result.predictions
    assert rows["probability_b"].max() < 0.001
    expected_loss = metrics.log_loss(rows["y_true"], rows.select("^probability_.*$"))
    assert (result.metric, result.base_class) == ("log loss", "a")
    assert result.table["model"].item() == pytest.approx(expected_loss)
    assert result.table["top_decile_lift"].item() > 1


@pytest.mark.parametrize(
    ("arguments", "compute_score"),
    [
        ({"loss": "poisson"}, metrics.mean_poisson_deviance),
        (
            {"model": QuantileRegressor(quantile=0.8), "model_params": None, "width": 3},
            lambda *columns: metrics.mean_pinball_loss(*columns, alpha=0.8),
        ),
    ],
)
def test_regressor_is_scored_with_its_loss(arguments, compute_score):
    y = np.exp(SIGNAL / 3).round()
    result = tabseq.run_backtest(create_trees("SequenceRegressor", **arguments), X, y, period_count=1)
    rows = result.predictions
    for column, prefix in {"model": "", "lag_trees": "lag_trees_"}.items():
        assert result.table[column].item() == pytest.approx(compute_score(rows["y_true"], rows[f"{prefix}prediction"]))
    assert result.table["lag_trees"].item() < result.table["constant"].item()
    assert "top_decile_lift" not in result.table.columns


def test_backtest_reads_several_keys():
    logs = {name: log for name, log in wrap_tables(make_tables(0)).items() if name in ("card", "reports")}
    rows, y = make_related_rows(0, row_count=400)
    result = tabseq.run_backtest(create_trees(events=logs, horizon=1), rows.drop("friend"), y, period_count=1)
    assert result.predictions["id", "shop", "cutoff"].equals(
        rows[result.predictions["row_index"], ["id", "shop", "cutoff"]]
    )
    assert result.table["model"].item() > 0.75


def test_tied_probabilities_have_no_lift():
    labels = Labels.from_arguments(np.sort(Y), None, len(Y), "auto")
    np.testing.assert_allclose(compute_decile_lifts(np.zeros((len(Y), 1)), labels), 1)


@pytest.mark.parametrize(
    ("model", "y", "period_count", "message"),
    [
        (create_trees(), Y, 6, r"period_count=6, but X's 6 distinct cutoffs give 5 period"),
        (create_trees(horizon=30), Y, 1, r"give 0 period.*gap of 30"),
        (create_trees(cutoff=30), Y, 1, "300 labelled rows of X have the same cutoff"),
        (create_trees(), Y, 0, "period_count=0"),
        (
            create_trees(),
            np.where(X["cutoff"] < 40, 0, Y),
            1,
            "period 1 of 1, with 250 training rows: y holds one class",
        ),
        (tabseq.LagFeatures(EVENTS), Y, 1, "model is a LagFeatures"),
    ],
)
def test_backtest_refuses_unusable_arguments(model, y, period_count, message):
    with pytest.raises(tabseq.InputError, match=message):
        tabseq.run_backtest(model, X, y, period_count=period_count)
