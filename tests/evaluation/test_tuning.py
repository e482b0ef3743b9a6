import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tabseq
from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq.evaluation import trials
from tabseq.evaluation.study_key import compute_study_key

LOG = make_log(0)
X, Y = make_rows(0)


def test_study_resumes_and_returns_best_settings(tmp_path):
    model = create_model("SequenceClassifier", wrap_log(LOG))
    study_path = tmp_path / "study.log"
    initial = tabseq.tune(model, X, Y, max_seconds=0, study=study_path)
    assert initial.table["units", "cell"].rows() == [(16, "gru-d")]

    resumed = tabseq.tune(model, X, Y, trials=4, study=study_path)
    assert resumed.table[:1].equals(initial.table)
    assert resumed.table["learning_rate"].n_unique() == 4

    best_trial = resumed.table.drop_nulls("loss").sort("loss").row(0, named=True)
    assert resumed.loss == best_trial["loss"]
    assert resumed.model.network.units == best_trial["units"]
    assert resumed.model.training.window == best_trial["window"]
    assert resumed.model.training.folds == 3
    assert f"--set cell={best_trial['cell']}" in repr(resumed)
    for unfitted_model in (model, resumed.model):
        assert not [name for name in vars(unfitted_model) if name.endswith("_")]


def tune_study(path, class_name="SequenceClassifier", log=LOG, X=X, y=Y, trials=1, options=None, **parameters):
    model = create_model(class_name, wrap_log(log), **parameters)
    return tabseq.tune(model, X, y, trials=trials, study=path, **options or {})


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    """The bytes of a study with one trial."""
    path = tmp_path_factory.mktemp("study") / "study.log"
    tune_study(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("changed_name", "changes"),
    [
        ("y", {"y": 1 - Y}),
        ("X", {"X": X.with_columns(pl.col("size").abs())}),
        ("events", {"log": LOG.with_columns(pl.col("level").abs())}),
        ("sample_weight", {"options": {"sample_weight": 1 + Y}}),
        ("groups", {"options": {"groups": X["id"] // 2}}),
        ("estimator type", {"class_name": "SequenceRegressor"}),
        ("cutoff", {"cutoff": 30}),
        ("horizon", {"horizon": 3}),
        ("training", {"training": tabseq.Training(folds=4, epochs=4)}),
        ("network", {"network": tabseq.Network(units=16, embedding=4, readout="mean")}),
    ],
)
def test_study_refuses_other_objective(journal, tmp_path, changed_name, changes):
    path = tmp_path / "study.log"
    path.write_bytes(journal[:-5])
    with pytest.raises(tabseq.InputError, match=rf"These differ: .*\b{changed_name}\b"):
        tune_study(path, **changes)
    assert path.read_bytes() == journal[:-5]


def test_study_key_ignores_row_order_and_operational_parameters(journal, tmp_path):
    path = tmp_path / "study.log"
    path.write_bytes(journal)
    result = tune_study(path, log=LOG.reverse(), X=X.reverse(), y=Y[::-1], device="cpu", max_seconds=99)
    assert len(result.table) == 1


def test_study_key_describes_nested_parameters_without_addresses():
    def compute_key(alpha):
        pipeline = make_pipeline(FunctionTransformer(lambda values: values), Ridge(alpha))
        model = create_model("SequenceRegressor", wrap_log(LOG), model=pipeline, random_state=np.random.RandomState(0))
        return compute_study_key(model, model.read_training_data(X, Y, None), None)

    assert compute_key(1) == compute_key(1) != compute_key(2)


@pytest.mark.parametrize("byte_count", [30, -20, -1])
def test_truncated_study_repeats_its_unfinished_trial(journal, tmp_path, byte_count):
    path = tmp_path / "study.log"
    path.write_bytes(journal[:byte_count])
    result = tune_study(path)
    assert result.table["loss"].to_list() == [result.loss]
    assert tune_study(path).table.equals(result.table)


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"}\n", b"\n", "corrupt at line 1"), (b'"objective"', b'"data"', "earlier tabseq")]
)
def test_unusable_study_is_refused_and_left_unchanged(journal, tmp_path, old, new, message):
    path = tmp_path / "study.log"
    path.write_bytes(journal.replace(old, new))
    with pytest.raises(tabseq.InputError, match=message):
        tune_study(path)
    assert path.read_bytes() == journal.replace(old, new)


def test_tuning_ignores_events_after_cutoffs():
    rows = X.with_columns(pl.col("cutoff").clip(upper_bound=30))

    def tabulate_trials(log):
        return tabseq.tune(create_model("SequenceEncoder", wrap_log(log)), rows, Y, trials=2).table

    assert tabulate_trials(LOG).equals(tabulate_trials(LOG.filter(pl.col("t") < 30)))


def test_poor_trial_is_pruned(shop, monkeypatch):
    events, rows, y = shop
    learning_rates = iter([0.01, 0.01, 1e-6])
    fixed_settings = {"cell": "gru", "units": 16, "layers": 1, "dropout": 0, "window": 64}
    suggest_settings = trials.suggest_settings

    def suggest_fixed_settings(*arguments, **options):
        return suggest_settings(*arguments, **options) | fixed_settings | {"learning_rate": next(learning_rates)}

    monkeypatch.setattr(trials, "suggest_settings", suggest_fixed_settings)
    encoder = tabseq.SequenceEncoder(events, cutoff="as_of", split="entity", random_state=0, verbose=False)
    result = tabseq.tune(encoder.set_params(training__epochs=8), rows, y, trials=3)
    assert result.table["loss"].is_null().to_list() == [False, False, True]


def test_other_file_is_refused_as_study_and_left_unchanged(tmp_path):
    path = tmp_path / "notes"
    path.write_text("unrelated text")
    with pytest.raises(tabseq.InputError, match="not a study"):
        tabseq.tune(create_model("SequenceEncoder", wrap_log(LOG)), X, Y, study=path)
    assert path.read_text() == "unrelated text"
