"""The scripts in pipelines/ run, and give the results that they claim."""

import datetime as dt
import runpy
from pathlib import Path

import polars as pl
import pytest

import tabseq
from default_training import set_default_training

PIPELINE_DIRECTORY = Path(__file__).parents[1] / "pipelines"
EXCLUDED_SCRIPTS = {"sensors", "foundation_models"}  # a data generator, and the subject of test_foundation_models.py
PIPELINE_NAMES = sorted({path.stem for path in PIPELINE_DIRECTORY.glob("*.py")} - EXCLUDED_SCRIPTS)

# Each predicate takes the last word that the script prints.
OUTPUT_PREDICATES = {
    "batch_features": lambda column_count: int(column_count.strip(")")) > 64,
    "card_fraud": lambda average_precision: float(average_precision) > 0.5,
    "daily_stream": lambda difference: float(difference) < 1e-4,
    "fill_gaps": lambda error: float(error) < 2,
    "flag_anomalies": lambda row_index: row_index == "1000",
    "forecast_load": lambda error: float(error) < 2,
    "ft_transformer": lambda auroc: float(auroc) > 0.75,
    "lightgbm_groceries": lambda auroc: float(auroc) > 0.8,
    "pretrain_once": lambda auroc: float(auroc) > 0.62,
    "xgboost_pipeline": lambda auroc: float(auroc) > 0.75,
}
# These scripts satisfy their predicates with less than the default training.
TRAINING_BY_PIPELINE = {
    "batch_features": tabseq.Training(folds=2, epochs=1),
    "card_fraud": tabseq.Training(folds=2, epochs=2),
    "daily_stream": tabseq.Training(epochs=2),
    "flag_anomalies": tabseq.Training(epochs=12),
    "lightgbm_groceries": tabseq.Training(folds=2),
    "pretrain_once": tabseq.Training(folds=2),
    "xgboost_pipeline": tabseq.Training(folds=2),
}


@pytest.mark.parametrize("name", PIPELINE_NAMES)
def test_pipeline_prints_expected_result(name, capsys, monkeypatch):
    if name in TRAINING_BY_PIPELINE:
        set_default_training(monkeypatch, TRAINING_BY_PIPELINE[name])
    monkeypatch.syspath_prepend(PIPELINE_DIRECTORY)
    runpy.run_path(str(PIPELINE_DIRECTORY / f"{name}.py"), run_name="__main__")
    last_word = capsys.readouterr().out.split()[-1]
    assert OUTPUT_PREDICATES[name](last_word)


def test_daily_job_is_idempotent(tmp_path):
    run_daily_job = runpy.run_path(str(PIPELINE_DIRECTORY / "daily_stream.py"))["run_daily_job"]
    log = pl.DataFrame({"customer": 1, "at": [dt.datetime(2024, 5, 1, hour) for hour in (9, 10)], "amount": [3.0, 5.0]})
    rows = pl.DataFrame({"customer": [1], "as_of": [dt.datetime(2024, 5, 2)]})
    model = tabseq.LagFeatures(tabseq.Events(log, entity="customer", time="at"), cutoff="as_of").fit(rows)
    model.save(tmp_path / "model.tabseq")
    tabseq.Stream(model).save(tmp_path / "state.tabseq")
    for _ in range(2):
        run_daily_job(tmp_path, dt.date(2024, 5, 1), log, rows)
        assert pl.read_parquet(tmp_path / "features.parquet")["lag_count"].to_list() == [2]
