"""A fitted model reads a new log with the `Events` arguments of its fit, or refuses it."""

import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log

LOG = make_log(0).with_columns(received=pl.col("t") + pl.col("id") % 5, position=pl.int_range(pl.len()) % 3)
X = make_rows(0)[0].with_columns(position=1)


def fit_lag_features(**arguments):
    return create_model("LagFeatures", wrap_log(LOG, **arguments)).fit(X)


@pytest.mark.parametrize("arguments", [{"known_at": 5}, {"known_at": "received"}, {"order": "position"}], ids=str)
def test_omitted_argument_is_inherited(arguments, tmp_path):
    model = fit_lag_features(**arguments)
    expected = model.transform(X)
    model.save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model", wrap_log(LOG)).transform(X).equals(expected)
    assert tabseq.drift(model, wrap_log(LOG)).equals(tabseq.drift(model, LOG))

    later_rows = X.with_columns(cutoff=99)
    streamed = tabseq.Stream(model).update(wrap_log(LOG)).transform(later_rows)
    assert streamed["lag_amount_since"].equals(model.transform(later_rows)["lag_amount_since"])

    assert model.set_params(events=wrap_log(LOG)).transform(X).equals(expected)
    model.save(tmp_path / "model")
    assert tabseq.load(tmp_path / "model", LOG).transform(X).equals(expected)


@pytest.mark.parametrize(("class_name", "options"), [("SequenceImputer", {"every": 5}), ("AnomalyDetector", {})])
@pytest.mark.filterwarnings("ignore:.*steps are too few")
def test_log_estimator_inherits_known_at_and_refuses_another(class_name, options):
    model = getattr(tabseq, class_name)(**SMALL_SETTINGS).fit(wrap_log(LOG, known_at="received"))
    assert model.transform(wrap_log(LOG), **options).equals(model.transform(LOG, **options))
    with pytest.raises(tabseq.InputError, match=r"known_at='received'.*known_at=2"):
        model.transform(wrap_log(LOG, known_at=2))


@pytest.mark.parametrize(
    ("fitted_arguments", "new_arguments"),
    [
        ({"known_at": 5}, {"known_at": 1}),
        ({"known_at": 5}, {"known_at": 0}),
        ({"known_at": "received"}, {"known_at": "t"}),
        ({}, {"known_at": 5}),
        ({}, {"order": "position"}),
        ({"order": "position"}, {"order": "received"}),
        ({}, {"time": "received"}),
        ({}, {"entity": "position"}),
        ({}, {"ignore": "amount"}),
        ({}, {"categorical": "amount"}),
    ],
    ids=str,
)
def test_contradiction_is_refused(fitted_arguments, new_arguments, tmp_path):
    model = fit_lag_features(**fitted_arguments)
    model.save(tmp_path / "model")
    events = tabseq.Events(LOG, **{"entity": "id", "time": "t"} | new_arguments)
    (parameter,) = new_arguments
    for apply_model in (
        lambda: tabseq.load(tmp_path / "model", events),
        lambda: tabseq.drift(model, events),
        lambda: tabseq.Stream(model).update(events),
        lambda: model.set_params(events=events).transform(X),
    ):
        with pytest.raises(tabseq.InputError, match=f"was fitted with {parameter}="):
            apply_model()


def test_key_columns_may_be_renamed():
    model = fit_lag_features(known_at="received")
    expected = model.transform(X)
    events = tabseq.Events(LOG.rename({"t": "at", "received": "landed"}), entity="id", time="at", known_at="landed")
    assert model.set_params(events=events).transform(X).equals(expected)


def test_refit_uses_new_arguments():
    model = fit_lag_features(known_at=5).set_params(events=wrap_log(LOG))
    assert model.fit_transform(X).equals(create_model("LagFeatures", wrap_log(LOG)).fit_transform(X))
