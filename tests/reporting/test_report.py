import base64
import html.parser
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log
from tabseq.reporting.charts import plot_ranking

LOG = make_log(0)
X, Y = make_rows(0)
MARKUP = '<script>alert("$x^{$")</script>'  # also invalid as Matplotlib's math text


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, page_html):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.urls = []
        self.feed(page_html)
        self.charts = [ElementTree.fromstring(base64.b64decode(url.split(",")[1])) for url in self.urls]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def classifier_report(shop):
    events, rows, y = shop
    model = tabseq.SequenceClassifier(events, cutoff="as_of", **SMALL_SETTINGS).fit(rows, y)
    backtest = tabseq.run_backtest(model, rows, y, period_count=1)
    return tabseq.report(model, rows, y, comparison=True, backtest=backtest)


def test_classifier_report_has_every_table(classifier_report):
    assert set(classifier_report.tables) == {
        *("log", "columns", "lengths", "gaps", "curves", "comparison", "predictions", "error by hour"),
        *("error by length", "shap", "effects", "gates", "memory", "scores"),
        *("backtest", "lift", "calibration", "drivers", "importances", "reasons"),
    }
    assert set(classifier_report.tables["memory"]["memory"]) == {"slow", "fast"}
    expected_columns = ["network", "steps", "training_loss", "held_out_loss", "learning_rate"]
    assert classifier_report.tables["curves"].columns == expected_columns


def test_log_tables_describe_events_before_cutoffs(shop, classifier_report):
    events, rows, _ = shop
    visible_events = events.source.join(rows, on="customer").filter(pl.col("at") < pl.col("as_of"))
    missing_fraction = visible_events["amount"].is_null().mean()
    assert dict(classifier_report.tables["log"].rows())["events"] == f"{len(visible_events):,}"
    assert classifier_report.tables["columns"].row(0)[:3] == ("amount", "number", pytest.approx(missing_fraction, 0.01))


@pytest.mark.parametrize("table_name", ["predictions", "error by hour", "error by length"])
def test_prediction_table_counts_every_row(shop, classifier_report, table_name):
    _, rows, _ = shop
    assert classifier_report.tables[table_name]["rows"].sum() == len(rows)


def test_saved_page_is_self_contained(classifier_report, tmp_path):
    path = tmp_path / "report.html"
    classifier_report.save(path)
    page = ParsedPage(path.read_text(encoding="utf-8"))
    assert len(page.charts) == 12
    assert all(url.startswith("data:") for url in page.urls)
    assert "on 400 training rows, scored out of fold" in page.text
    assert "lag-feature trees" in page.text.partition("Comparison of refitted models")[2]


def test_page_opens_with_backtest_and_ends_with_network(classifier_report):
    page_html = classifier_report.html
    headings = re.findall("<h2>(.*)</h2>", page_html)
    assert headings[:2] == ["Backtest", "Main drivers"]
    assert headings[-1] == "Network internals"
    opening = ParsedPage(page_html.partition("<h2>Main drivers")[0]).text
    backtest = classifier_report.backtest
    expected_texts = [backtest.verdict, f"{backtest.gain:+.1%}", f"{backtest.table['top_decile_lift'][0]:.1f} times"]
    assert [text for text in expected_texts if text not in opening] == []
    assert classifier_report.tables["calibration"]["rows"].sum() == len(backtest.predictions)


def test_report_scores_training_and_new_rows_apart(tmp_path):
    is_training = (X["cutoff"] % 2 == 0).to_numpy()  # both sets have the same entities and period
    create_model("SequenceClassifier", wrap_log(LOG)).fit(X.filter(is_training), Y[is_training]).save(
        tmp_path / "model"
    )
    model = tabseq.load(tmp_path / "model", LOG)
    probabilities = model.predict_proba(X)[:, 1]
    expected = []
    for row_type, mask in {"training rows, scored out of fold": is_training, "new rows": ~is_training}.items():
        for metric, compute_score in {"AUROC": roc_auc_score, "log loss": log_loss}.items():
            model_score = compute_score(Y[mask], probabilities[mask])
            constant_score = compute_score(Y[mask], np.full(mask.sum(), Y[mask].mean()))
            expected.append(pytest.approx((row_type, mask.sum(), metric, model_score, constant_score)))
    assert tabseq.report(model, X, Y, backtest=False).tables["scores"].rows() == expected


def test_report_scores_regressor_without_refitting(monkeypatch):
    y = X["size"].to_numpy() + Y
    is_new = (X["id"] >= 40).to_numpy()
    model = create_model("SequenceRegressor", wrap_log(LOG)).fit(X.filter(~is_new), y[~is_new])
    monkeypatch.setattr(tabseq.SequenceRegressor, "fit", lambda *_, **__: pytest.fail("the report fitted a model"))
    report = tabseq.report(model, X.filter(is_new), y[is_new])
    error = root_mean_squared_error(y[is_new], model.predict(X.filter(is_new)))
    assert report.tables["scores"].rows() == [pytest.approx(("new rows", is_new.sum(), "RMSE", error, y[is_new].std()))]
    assert f"RMSE is {error:.4g} on {is_new.sum()} new rows" in repr(report)
    assert "comparison" not in report.tables


def test_rows_of_partial_fit_are_training_rows_and_comparison_runs_on_access():
    is_early = (X["cutoff"] < 20).to_numpy()
    encoder = create_model("SequenceEncoder", wrap_log(LOG)).fit(X.filter(is_early), Y[is_early])
    report = tabseq.report(encoder.partial_fit(X.filter(~is_early), Y[~is_early]), X, Y)
    assert report.tables["scores"].row(0)[:2] == ("training rows, scored out of fold", len(X))
    assert "lag-feature trees" in report.tables["comparison"]["model"]


def test_notebook_shows_page_in_iframe(classifier_report):
    assert ParsedPage(classifier_report._repr_html_()).tags == {"iframe"}


def prepend_markup(table, *columns):
    return table.with_columns(pl.format("{}{}", pl.lit(MARKUP), column).alias(column) for column in columns)


def test_page_escapes_names_and_values():
    log = prepend_markup(LOG, "id", "kind").rename({"level": MARKUP})
    rows = prepend_markup(X, "id")
    model = create_model("SequenceClassifier", wrap_log(log)).fit(rows, Y)
    page = ParsedPage(tabseq.report(model, rows, Y, backtest=False).html)
    assert "script" not in page.tags
    assert page.text.count(MARKUP) >= 4
    assert f"history of {MARKUP}" in page.text


def test_chart_shows_names_as_text():
    data_url = plot_ranking(pl.DataFrame({"cause": [MARKUP], "alarms": [1]}))
    (chart,) = ParsedPage(f'<img src="{data_url}">').charts
    assert MARKUP[:28] in "".join(chart.itertext())


def test_imputer_report_shows_imputed_series():
    imputer = tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(LOG))
    report = tabseq.report(imputer, events=LOG, show=3)
    imputed = report.tables["filled"].filter("filled", column="amount")
    assert len(imputed) == LOG.filter(id=3)["amount"].is_nan().sum() > 0
    assert (imputed["low"] <= imputed["value"]).all()
    assert "Imputed values for 3" in ParsedPage(report.html).text


def test_detector_report_shows_flagged_events():
    detector = tabseq.AnomalyDetector(false_alarm_rate=0.05, **SMALL_SETTINGS).fit(wrap_log(LOG))
    report = tabseq.report(detector, events=LOG)
    assert report.tables["alarms"]["alarms"].sum() == detector.transform(LOG)["anomaly"].sum() > 0
    assert "Events with the highest surprise" in ParsedPage(report.html).text


@pytest.mark.parametrize("class_name", ["Events", "LagFeatures", "SequenceEncoder"])
def test_report_needs_no_labels_and_no_gaps(class_name):
    events = wrap_log(LOG.unique("id", keep="first", maintain_order=True))
    subject = events if class_name == "Events" else create_model(class_name, events, cutoff=99).fit(X)
    report = tabseq.report(subject)
    assert ("memory" in report.tables) == (class_name == "SequenceEncoder")
    assert "Column roles" in ParsedPage(report.html).text
