"""A log with `lookups=` is read as the joined table would be, and never with a later row of a lookup."""

import datetime as dt
import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from synthetic_logs import SMALL_SETTINGS, create_model, make_log, make_rows, wrap_log
from tabseq import cli
from tabseq.io import typed_table
from tabseq.io.lookups import open_with_lookups
from tabseq.io.readers import collect_table

LOG = make_log(0, entity_count=8, event_count=300).select(
    "id", "t", product=(pl.int_range(pl.len()) % 6).replace(5, None)
)
X = make_rows(0, entity_count=8, row_count=60)[0].select("id", "cutoff")
PRODUCTS = pl.DataFrame({"product": [3, 2, 1, 0, None], "price": [8.0, 4, 2, 1, 99], "brand": [7, 7, 9, 9, 9]})
JOINED_LOG = LOG.join(
    PRODUCTS.rename({"price": "product.price", "brand": "product.brand"}), "product", "left", maintain_order="left"
)


def compute_features(events, rows=X):
    return create_model("LagFeatures", events).fit_transform(rows)


def read_joined_log(events):
    with open_with_lookups(events, "the log") as table:
        return collect_table(table)


def make_prices(seed):
    rng = np.random.default_rng(seed)
    times = rng.integers(40, size=40)
    columns = {"item": rng.integers(4, size=40), "t": times, "received": times + rng.integers(-2, 9, size=40)}
    return pl.DataFrame(columns | {"price": rng.normal(size=40)})


def wrap_prices(prices, **arguments):
    return tabseq.Events(prices, entity="item", time="t", **arguments)


@pytest.mark.parametrize("source_type", ["pandas", "text", "csv", "relation"])
def test_lookup_equals_a_left_join(source_type, tmp_path, monkeypatch):
    monkeypatch.setattr(typed_table, "BATCH_EVENTS", 64)
    PRODUCTS.write_csv(tmp_path / "products.csv")
    sources = {
        "pandas": PRODUCTS.to_pandas().set_index("product"),
        "text": PRODUCTS.with_columns(pl.col("product").cast(pl.Float64).cast(pl.String)),
        "csv": tmp_path / "products.csv",
        "relation": duckdb.connect().from_arrow(PRODUCTS.to_arrow()),
    }
    events = wrap_log(LOG, lookups={"product": sources[source_type]}, categorical="product.brand")
    expected = compute_features(wrap_log(JOINED_LOG, categorical="product.brand"))
    assert compute_features(pickle.loads(pickle.dumps(events))).equals(expected)


@pytest.mark.parametrize(("log_mark", "lookup_mark"), [".,", ",."])
def test_lookup_has_its_own_decimal_mark(log_mark, lookup_mark):
    log = LOG.with_columns(amount=pl.col("t") + 0.25)
    products = PRODUCTS.with_columns(pl.col("price") + 0.5)
    text_log = log.with_columns(pl.col("amount").cast(pl.String).str.replace(".", log_mark, literal=True))
    text_products = products.with_columns(pl.col("price").cast(pl.String).str.replace(".", lookup_mark, literal=True))
    expected = compute_features(wrap_log(log, lookups={"product": products}))
    assert compute_features(wrap_log(text_log, lookups={"product": text_products})).equals(expected)


def test_lookup_column_can_be_a_key_and_the_key_of_another_lookup():
    brands = pl.DataFrame({"brand": [7, 9], "rank": [1, 2]})
    events = wrap_log(LOG, lookups={"product": PRODUCTS, "product.brand": brands}).key_by(brand="product.brand")
    features = compute_features(events, pl.DataFrame({"brand": [7, 9, None], "cutoff": 99}))
    assert features["lag_count"].to_list() == [100, 100, 0]
    assert read_joined_log(events)["product.brand.rank"].to_list()[:6] == [2, 2, 1, 1, None, None]


@pytest.mark.parametrize(
    ("products", "message"),
    [
        (pl.DataFrame({"product": ["1", "1.0"], "price": 1}), "of the lookup 'product' must be unique, but has '1'"),
        (PRODUCTS.drop("product"), "no column 'product' in the lookup 'product'"),
        (PRODUCTS.with_columns(pl.col("product") + 10), "is in the lookup 'product'.* like '0'.* like '10'"),
        (PRODUCTS.clear(), "is in the lookup 'product'.* 0 keys"),
        (wrap_prices(make_prices(0).cast({"t": pl.Date})), "the times of the lookup 'product' are dates"),
    ],
    ids=["repeated key", "no key", "no match", "empty", "time type"],
)
def test_invalid_lookup_is_refused(products, message):
    with pytest.raises(tabseq.InputError, match=message):
        compute_features(wrap_log(LOG, lookups={"product": products}))


def test_imputer_refuses_lookups():
    with pytest.raises(tabseq.InputError, match=r"can't read the lookups \['product'\]"):
        tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(LOG, lookups={"product": PRODUCTS}))


@settings(max_examples=5)
@given(st.integers(0, 1000), st.sampled_from([None, 3, "received"]))
def test_event_gets_the_latest_row_known_before_it(seed, known_at):
    prices = make_prices(seed)
    known_time = pl.max_horizontal("t", "received") if known_at == "received" else pl.col("t") + (known_at or 0)
    known_prices = prices.with_columns(known_time=known_time).sort("known_time", "t", "price")
    expected = []
    for product, time in LOG.select("product", "t").iter_rows():
        values = [row[3] for row in known_prices.iter_rows() if row[0] == product and row[4] < time]
        expected.append(values[-1] if values else None)
    lookup = wrap_prices(prices if known_at == "received" else prices.drop("received"), known_at=known_at)
    assert read_joined_log(wrap_log(LOG, lookups={"product": lookup}))["product.price"].to_list() == expected


@settings(max_examples=5)
@given(st.integers(0, 1000), st.integers(10, 35))
def test_later_lookup_rows_do_not_change_features(seed, cutoff):
    prices = make_prices(seed)
    is_known = pl.max_horizontal("t", "received") < cutoff
    changed_prices = pl.concat([prices.filter(is_known), make_prices(seed + 1).filter(~is_known)]).reverse()
    rows = X.with_columns(pl.col("cutoff").clip(upper_bound=cutoff))
    expected, actual = (
        compute_features(wrap_log(LOG, lookups={"product": wrap_prices(table, known_at="received")}), rows)
        for table in (prices, changed_prices)
    )
    assert "lag_product_price_last" in expected.columns
    assert actual.equals(expected)


@pytest.mark.parametrize(("event_time", "price_time"), [(dt.datetime, dt.date), (dt.date, dt.datetime)])
def test_date_hides_the_lookup_rows_of_its_day(event_time, price_time):
    log = pl.DataFrame({"id": 1, "t": [event_time(2024, 3, day) + dt.timedelta(hours=12) for day in (1, 2, 3)]})
    prices = pl.DataFrame({"item": 1, "t": [price_time(2024, 3, day) for day in (1, 2)], "price": [10, 20]})
    joined_log = read_joined_log(wrap_log(log, lookups={"id": wrap_prices(prices)}))
    assert joined_log["id.price"].to_list() == [None, 10, 20]


def test_loaded_model_and_stream_need_the_lookups_again(tmp_path):
    prices = make_prices(0)
    lookups = {"product": PRODUCTS, "id": wrap_prices(prices, known_at="received")}
    model = create_model("LagFeatures", wrap_log(LOG, lookups=lookups)).fit(X)
    rows = X.with_columns(cutoff=99)
    expected = model.transform(rows)
    model.save(tmp_path / "model")
    for price_source in (prices, wrap_prices(prices)):  # both inherit `known_at`
        loaded_model = tabseq.load(tmp_path / "model", wrap_log(LOG, lookups=lookups | {"id": price_source}))
        assert loaded_model.transform(rows).equals(expected)

    stream = tabseq.Stream(loaded_model).update(LOG.filter(pl.col("t") < 20))
    stream.update(wrap_log(LOG.filter(pl.col("t") >= 20)))
    np.testing.assert_allclose(stream.transform(rows), expected)
    assert len(stream.update(pl.DataFrame({"id": 50, "t": 50, "product": 50}))) == 9  # a new value is no error
    for events in (LOG, wrap_log(LOG)):
        with pytest.raises(tabseq.InputError, match="the lookup 'product', which has no source"):
            tabseq.load(tmp_path / "model", events).transform(rows)


@pytest.mark.parametrize("open_source", [str, pl.scan_parquet])
def test_lookup_file_is_not_overwritten(open_source, tmp_path):
    path = tmp_path / "products.parquet"
    PRODUCTS.write_parquet(path)
    model = create_model("LagFeatures", wrap_log(LOG, lookups={"product": open_source(path)})).fit(X)
    with pytest.raises(tabseq.InputError, match=r"products\.parquet"):
        model.write(X, path)
    assert pl.read_parquet(path).equals(PRODUCTS)


def test_command_line_takes_lookups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.write_csv("log.csv")
    X.write_parquet("rows.parquet")
    PRODUCTS.write_csv("a=b.csv")
    model = create_model("LagFeatures", wrap_log(LOG, lookups={"product": PRODUCTS})).fit(X)
    model.save("model")
    command = "encode log.csv --load model --rows rows.parquet --lookup product=a=b.csv"
    cli.app(f"{command} -o out.parquet".split(), standalone_mode=False)
    assert pl.read_parquet("out.parquet").equals(model.transform(X))
    for options, message in {"-o a=b.csv": "a=b.csv", "--lookup id=rows.parquet -o out.csv": "--lookup is"}.items():
        with pytest.raises(tabseq.InputError, match=message):
            cli.app(f"{command} {options}".split(), standalone_mode=False)
