"""Every type of source gives the same features."""

import duckdb
import pytest

import tabseq
from synthetic_logs import compute_lags, create_model, make_log, make_rows, wrap_log

LOG = make_log(0)
X, _ = make_rows(0)


def write_parquet_file(directory):
    path = directory / "it's [a] log.parquet"
    LOG.write_parquet(path)
    return path


def write_csv_file(directory):
    path = directory / "log.csv"
    LOG.write_csv(path)
    return path


def write_two_files(directory):
    LOG[:400].write_parquet(directory / "a.parquet")
    LOG[400:].select(LOG.columns[::-1]).write_parquet(directory / "b.parquet")
    return directory


SOURCE_FACTORIES = {
    "pandas": lambda _: LOG.to_pandas().astype({"kind": "category"}),
    "arrow": lambda _: LOG.to_arrow(),
    "lazy": lambda _: LOG.lazy(),
    "relation": lambda _: duckdb.connect().from_arrow(LOG.to_arrow()),
    "parquet": write_parquet_file,
    "csv": write_csv_file,
    "glob": lambda directory: f"{write_two_files(directory)}/*.parquet",
    "directory": write_two_files,
}


@pytest.mark.parametrize("source_type", SOURCE_FACTORIES)
def test_every_source_gives_same_features(source_type, tmp_path):
    source = SOURCE_FACTORIES[source_type](tmp_path)
    model = create_model("LagFeatures", wrap_log(source)).fit(X)
    assert model.transform(X).equals(compute_lags(LOG, X))


def test_column_names_are_not_interpreted_as_sql_or_patterns():
    new_names = {"id": 'who"; DROP TABLE log0; --', "t": "it's time", "amount": "a.b c", "kind": "^.*$", "level": "t"}
    events = tabseq.Events(LOG.rename(new_names), entity=new_names["id"], time=new_names["t"])
    rows = X.drop("kind").rename({"id": new_names["id"]})
    actual = tabseq.LagFeatures(events, cutoff="cutoff").fit_transform(rows)
    expected = compute_lags(LOG, X.drop("kind"))
    assert actual["lag_a_b_c_last", "lag_t_last"].rows() == expected["lag_amount_last", "lag_level_last"].rows()
    assert actual.width == expected.width


def test_columns_may_have_names_of_query_aliases():
    log = LOG.rename({"amount": "known_time", "level": "tie_order", "kind": "cutoff_order"})
    actual = compute_lags(log, X)["lag_known_time_last", "lag_tie_order_last", "lag_count"]
    assert actual.rows() == compute_lags(LOG, X)["lag_amount_last", "lag_level_last", "lag_count"].rows()
