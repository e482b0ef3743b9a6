"""Long logs as hospitals write them: codes without a value, and numbers with a remark."""

import polars as pl
import pytest

import tabseq
from tabseq.io.log_columns import MAX_COLUMNS


def make_events(rows, **arguments):
    log = pl.DataFrame(rows, ["patient", "at", "code", "value"], orient="row", infer_schema_length=None)
    return tabseq.Events(log, entity="patient", time="at", variable="code", value="value", **arguments)


def make_patients(count):
    return pl.DataFrame({"patient": range(count)})


@pytest.mark.parametrize(("pulse", "missing"), [(70.0, None), (70.0, float("nan")), ("70", ""), ("70", "NA")])
def test_codes_without_values_are_categories(pulse, missing):
    rows = [(patient, 1, "pulse", pulse) for patient in range(8)]
    rows += [(patient, 2, ["asthma", "stroke"][patient % 2], missing) for patient in range(8)]
    features = tabseq.LagFeatures(make_events(rows)).fit_transform(make_patients(8))
    assert features["lag_pulse_last"].to_list() == [70] * 8
    assert features["lag_code_stroke_count"].to_list() == [0, 1] * 4


def test_codes_do_not_count_as_columns():
    rows = [(0, time, f"code{index}", None) for index in range(2 * MAX_COLUMNS) for time in range(3)]
    model = tabseq.LagFeatures(make_events([*rows, (0, 4, "pulse", 70.0)])).fit(make_patients(1))
    assert len(model.histories_[0].schema.vocabularies["code"].categories) == 2 * MAX_COLUMNS


def test_missing_measurements_and_ignored_codes_add_no_column():
    rows = [(0, 1, "pulse", 70.0), (0, 2, "pulse", None), (0, 3, "discharge", None)]
    model = tabseq.LagFeatures(make_events(rows, ignore=["discharge"])).fit(make_patients(1))
    assert [column.name for column in model.histories_[0].schema.columns] == ["pulse"]


def test_remark_is_missing_in_training_and_later():
    values = ["135", "140", "haemolysed", "145"]
    rows = [(0, time, "NA", value) for time, value in enumerate(values)] + [(0, 1, "K", "4.5"), (0, 2, "K", "3.5")]
    with pytest.warns(tabseq.TabseqWarning, match="'NA' of the log holds numbers, but also text such as 'haemolysed'"):
        model = tabseq.LagFeatures(make_events(rows)).fit(make_patients(1))
        stream = tabseq.Stream(model).update(make_events(rows))
    with pytest.warns(tabseq.TabseqWarning, match="'K' of the log"):
        stream.update(make_events([(0, 9, "K", "not run")]))
    assert stream.transform(make_patients(1)).select("lag_NA_mean_all", "lag_K_mean_all").row(0) == (140, 4)


def test_imputer_fills_missing_text_and_keeps_remarks():
    values = ["1.5", "2.5", "NA", "not run", "", "3.5", "2.0", "3.0"]
    events = make_events([(0, time, "salt", value) for time, value in enumerate(values)] + [(0, 1, "asthma", None)])
    with pytest.warns(tabseq.TabseqWarning, match="not run"):
        filled = tabseq.SequenceImputer(training=tabseq.Training(epochs=1), verbose=False).fit_transform(events)
    assert filled["value__filled"].arg_true().to_list() == [2, 4]
    assert filled["value"][[3, 8]].to_list() == ["not run", None]
