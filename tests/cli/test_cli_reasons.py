"""`tabseq predict --reasons`."""

import polars as pl
from typer.testing import CliRunner

from synthetic_logs import create_model, make_log, make_rows, wrap_log
from tabseq.cli import app


def test_reason_columns_hold_each_rows_top_reasons(tmp_path, monkeypatch):
    reason_count = 50  # more than any row has
    monkeypatch.chdir(tmp_path)
    log = make_log(0)
    X, y = make_rows(0)
    model = create_model("SequenceClassifier", wrap_log(log), network=None, model_params={"n_estimators": 10}).fit(X, y)
    model.save("model.tabseq")
    log.write_parquet("log.parquet")
    rows = X.head(10)
    rows.write_parquet("rows.parquet")
    arguments = f"predict log.parquet --load model.tabseq --rows rows.parquet --reasons {reason_count} -o out.parquet"
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output

    output = pl.read_parquet("out.parquet")
    descriptions = output.select(r"^reason_\d+$")
    contributions = output.select(r"^reason_\d+_contribution$")
    assert descriptions.width == contributions.width == reason_count
    for (row_index,), expected in model.explain_predictions(rows, top_k=reason_count).group_by("row_index"):
        padding = (None,) * (reason_count - len(expected))
        assert descriptions.row(row_index) == (*expected["description"], *padding)
        assert contributions.row(row_index) == (*expected["contribution"], *padding)
