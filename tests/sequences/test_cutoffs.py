"""`cutoff=None` at each entry point, `FULL_HISTORY`, and fixed cutoffs in saved models."""

import copy
import datetime as dt
import pickle
from functools import partial

import polars as pl
import pytest
from sklearn.base import clone

import tabseq
from synthetic_logs import SMALL_SETTINGS, compute_lags, create_model, make_log, make_rows, wrap_log
from tabseq.sequences.cutoffs import LogExtent, SavedCutoff, cutoff_from_spec, cutoff_to_spec

pytestmark = pytest.mark.filterwarnings("error::tabseq.TabseqWarning")

LOG = make_log(0)
LOGS = {"numeric": LOG, "dated": LOG.with_columns(t=dt.datetime(2025, 1, 1) + pl.duration(days="t"))}
X, Y = make_rows(0)


def fit_model(class_name, cutoff):
    return create_model(class_name, wrap_log(LOG), cutoff=cutoff).fit(X, Y)


def fit_without_time_column(class_name, cutoff):
    is_selected = X["id"] < 25
    model = create_model(class_name, wrap_log(LOG), cutoff=cutoff)
    return model.fit(X.drop("cutoff").filter(is_selected), Y[is_selected])


ENTRY_POINTS = {
    **{
        class_name: partial(fit_model, class_name)
        for class_name in ("LagFeatures", "SequenceEncoder", "SequenceClassifier", "SequenceRegressor")
    },
    "partial_fit": lambda cutoff: fit_without_time_column("SequenceEncoder", cutoff).partial_fit(X, Y),
    "compare": lambda cutoff: tabseq.compare(wrap_log(LOG), X, Y, cutoff=cutoff, seeds=1, **SMALL_SETTINGS),
    "tune": lambda cutoff: tabseq.tune(create_model("SequenceEncoder", wrap_log(LOG), cutoff=cutoff), X, Y, trials=1),
    "report": lambda cutoff: tabseq.report(fit_without_time_column("SequenceEncoder", cutoff), X, Y, comparison=False),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_refuses_none_and_accepts_full_history(name):
    with pytest.raises(tabseq.InputError, match="cutoff='cutoff'"):
        ENTRY_POINTS[name](None)
    assert ENTRY_POINTS[name](tabseq.FULL_HISTORY) is not None


def test_transform_warns_of_time_column():
    model = fit_without_time_column("LagFeatures", None)
    with pytest.warns(tabseq.TabseqWarning, match="cutoff='cutoff'"):
        model.transform(X)


def test_full_history_survives_copies_and_reads_every_event(tmp_path):
    original = fit_model("LagFeatures", tabseq.FULL_HISTORY)
    original.save(tmp_path / "model")
    copies = [
        clone(original).fit(X),
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
        tabseq.load(tmp_path / "model", LOG),
    ]
    expected_counts = [LOG.filter(id=entity).height for entity in X["id"]]
    for model in copies:
        assert model.cutoff is tabseq.FULL_HISTORY
        assert model.transform(X)["lag_count"].to_list() == expected_counts
    assert tabseq.Stream(original).update(LOG).transform(X)["lag_count"].to_list() == expected_counts


@pytest.mark.parametrize(
    ("log_name", "cutoff"), [("numeric", 20), ("dated", "2025-01-21"), ("dated", dt.date(2025, 1, 21))]
)
@pytest.mark.parametrize("training_fraction", [0.3, 0.8])  # the training log ends before, or after, the cutoff
def test_saved_fixed_cutoff_is_refused_for_newer_log(log_name, cutoff, training_fraction, tmp_path):
    newer_log = LOGS[log_name]
    log = newer_log.filter(pl.col("t") < pl.col("t").quantile(training_fraction))
    rows = X.select("id")
    path = tmp_path / "model"
    tabseq.LagFeatures(wrap_log(log), cutoff=cutoff).fit(rows).save(path)
    tabseq.load(path).save(path)
    assert tabseq.load(path).cutoff == cutoff
    assert tabseq.load(path, log).transform(rows).equals(compute_lags(log, rows, cutoff))
    for model in (tabseq.load(path, newer_log), tabseq.load(path).set_params(events=wrap_log(newer_log))):
        with pytest.raises(tabseq.InputError, match=r"fixed cutoff=.*set_params\(cutoff"):
            model.transform(rows)
        counts = model.set_params(cutoff=cutoff).transform(rows)["lag_count"]
        assert counts.equals(compute_lags(newer_log, rows, cutoff)["lag_count"])


def test_saved_cutoff_column_may_start_with_digit(tmp_path):
    rows = X.rename({"cutoff": "1st_day"})
    tabseq.LagFeatures(wrap_log(LOG[:500]), cutoff="1st_day").fit(rows).save(tmp_path / "model")
    counts = tabseq.load(tmp_path / "model", LOG).transform(rows)["lag_count"]
    assert counts.equals(compute_lags(LOG, X)["lag_count"])


@pytest.mark.parametrize(
    ("cutoff", "expected_spec"),
    [
        (None, {"type": "none", "value": None}),
        (tabseq.FULL_HISTORY, {"type": "full_history", "value": None}),
        ("as_of", {"type": "value", "value": "as_of"}),
        (0, {"type": "value", "value": 0}),
        (SavedCutoff(20, LogExtent(39.0, 900)), {"type": "value", "value": 20}),
    ],
    ids=repr,
)
def test_cutoff_spec_round_trips(cutoff, expected_spec):
    spec = cutoff_to_spec(cutoff)
    assert spec == expected_spec
    assert not isinstance(spec["value"], SavedCutoff)
    assert cutoff_from_spec(spec) == cutoff
