"""Commands on several logs, keys and lookups, and what a saved model remembers of them."""

import json
import shlex
from pathlib import Path

import polars as pl
import pytest

import tabseq
from synthetic_logs import assert_close, create_model, make_log, make_rows, wrap_log
from tabseq import cli

SHOP = (pl.row_index() % 7).cast(pl.String).str.zfill(3)
LOG = make_log(0).with_columns(shop=SHOP, partner=pl.row_index() % 50)
REPORTS = make_log(1, event_count=200).select("id", "t", "level", shop=SHOP)
KINDS = pl.DataFrame({"kind": ["k2", "k3", "k4"], "weight": [1.5, 2.5, 4.0]})
X, Y = make_rows(0)
X = X.with_columns(store=pl.when(pl.row_index() > 0).then(SHOP))
FIT_OPTIONS = "--rows rows.csv --cutoff cutoff --label y --set epochs=1 --set folds=3 --set units=8 --quiet"
FULL_TOML = """
[store]
log = "card"
key_by = { store = "shop" }

[card]
source = "log.csv"
entity = "id"
time = "t"
lookups.kind = { source = "kinds.csv", entity = "kind", time = "from" }

[reports]
source = "reports.csv"
entity = "id"
time = "t"
known_at = 2
key_by = { store = "shop" }

[pair]
log = "card"
key_by = ["id", { store = "shop" }]
"""
PATHS_TOML = 'reports.source = "reports.csv"\ncard.source = "log.csv"\ncard.lookups.kind = "kinds.csv"\n'


def create_logs():
    kinds = tabseq.Events("data/kinds.csv", entity="kind", time="from")
    card = wrap_log("data/log.csv", lookups={"kind": kinds})
    return {
        "store": card.key_by(store="shop"),
        "card": card,
        "reports": wrap_log("data/reports.csv", known_at=2).key_by(store="shop"),
        "pair": card.key_by("id", store="shop"),
    }


@pytest.fixture(scope="module", autouse=True)
def lag_model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("related"))
        Path("data").mkdir()
        LOG.write_csv("data/log.csv")
        REPORTS.write_csv("data/reports.csv")
        KINDS.with_columns(pl.lit(5).alias("from")).write_csv("data/kinds.csv")
        X.with_columns(y=Y).write_csv("rows.csv")
        Path("data/full.toml").write_text(FULL_TOML)
        Path("data/paths.toml").write_text(PATHS_TOML)
        model = create_model("LagFeatures", create_logs()).fit(X)
        model.save("lags")
        yield model


def run_command(command_line):
    cli.app(shlex.split(command_line), standalone_mode=False)


def read_output(command_line):
    run_command(f"{command_line} -o out.parquet")
    return pl.read_parquet("out.parquet")


def write_toml(text):
    Path("data/logs.toml").write_text(text)
    return "data/logs.toml"


def test_predict_fits_tables_in_order_and_keeps_ids():
    fitted = read_output(f"predict data/full.toml {FIT_OPTIONS} --model-params n_estimators=5 --save classifier")
    assert fitted["store"].equals(X["store"])
    assert fitted["id"].equals(X["id"].cast(pl.String))
    model = tabseq.load("classifier", create_logs())
    keys = [history.preprocessor.key.row_columns for history in model.histories_]
    assert keys == [("store",), ("id",), ("id", "store")]
    assert_close(fitted["probability_0", "probability_1"], model.predict_proba(X))

    run_command("predict data/paths.toml --load classifier --rows rows.csv -o out.csv")
    loaded = pl.read_csv("out.csv", schema_overrides={"store": pl.String})
    assert loaded["store"].equals(X["store"])
    assert_close(loaded["probability_1"], fitted["probability_1"])

    path = write_toml(PATHS_TOML + 'card.categorical = "size"')
    with pytest.raises(tabseq.InputError, match=r"The key 'categorical' is \['size'"):
        read_output(f"predict {path} --load classifier --rows rows.csv")


@pytest.mark.parametrize(
    "logs",
    [
        "data/full.toml",
        "data/paths.toml",
        "data/log.csv --log reports=data/reports.csv --lookup kind=data/kinds.csv",
        "data/reports.csv --log pair=data/log.csv --lookup kind=data/kinds.csv --time t",
    ],
)
def test_loaded_model_needs_each_path_once(logs, lag_model):
    assert (
        read_output(f"encode {logs} --load lags --rows rows.csv")
        .drop("id", "y")
        .equals(lag_model.transform(X).drop("id"))
    )


def test_renamed_column_applies_to_every_key_of_its_file(lag_model):
    LOG.rename({"t": "day"}).write_csv("data/renamed.csv")
    path = write_toml(PATHS_TOML.replace("log.csv", "renamed.csv") + 'card.time = "day"')
    actual = read_output(f"encode {path} --load lags --rows rows.csv")
    assert actual.drop("id", "y").equals(lag_model.transform(X).drop("id"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reports.known_at = 3", r"table \[reports\]: The model was fitted with known_at=2"),
        ('reports.key_by = "id"', r"table \[reports\]: The model was fitted with entity='shop'"),
        ('reports.key_by = { id = "shop" }', r"table \[reports\]: The model was fitted with X's key \('store',\)"),
        ('reports.text = "shop"', r"table \[reports\]: The key 'text' is \['shop'\]"),
        ('reports.lookups.id = "kinds.csv"', r"table \[reports\]: The key 'lookups' is \['id'\]"),
        ('card.ignore = "amount"', r"table \[card\]: The model was fitted with ignore=\[\]"),
        ('stores.source = "log.csv"', r"table \[stores\]: The model has no log 'stores'. Did you mean 'store'"),
    ],
)
def test_file_that_contradicts_fit_is_refused(text, message):
    with pytest.raises(tabseq.InputError, match=rf"^data/logs\.toml, {message}"):
        read_output(f"encode {write_toml(PATHS_TOML + text)} --load lags --rows rows.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data/log.csv --load lags", r"\['reports', 'card'\] have separate sources.*--log NAME=FILE"),
        ("data/logs.toml --load lags", r"Add a table \[reports\]"),
        ("data/log.csv --load lags --log report=data/reports.csv", "--log: The model has no log 'report'"),
        ("rows.csv --load lags --log card=data/log.csv --log reports=data/reports.csv", "'rows.csv' is unused"),
        ("data/log.csv --load lags --log reports=out.parquet", "would destroy 'out.parquet'"),
        ("data/log.csv --load lags --log reports=data/reports.csv --rows rows.csv", "--lookup kind=FILE"),
        ("data/paths.toml --load lags --log card=data/log.csv", "--log can't be combined"),
        ("data/log.csv --log reports=data/reports.csv", "--log needs a saved model"),
        ("data/paths.toml --load lags", "keyed by column 'store' and column 'id' and .*, so --rows is needed"),
    ],
)
def test_incomplete_command_is_refused(arguments, message):
    write_toml('card.source = "log.csv"')
    with pytest.raises(tabseq.InputError, match=message):
        read_output(f"encode {arguments}")


def test_one_path_serves_two_logs_of_one_history():
    log = wrap_log("data/log.csv")
    model = create_model("LagFeatures", {"sent": log, "received": log.key_by(id="partner")}).fit(X)
    model.save("transfers")
    actual = read_output("encode data/log.csv --load transfers --rows rows.csv")
    assert actual.drop("id", "y").equals(model.transform(X).drop("id"))


def test_drift_reads_every_table(capsys):
    logs = {"card": wrap_log(LOG), "reports": wrap_log(REPORTS)}
    create_model("LagFeatures", logs, cutoff=tabseq.FULL_HISTORY).fit(X).save("two_logs")
    REPORTS.with_columns(pl.col("level") + 5).write_csv("data/drifted.csv")
    path = write_toml('card.source = "log.csv"\nreports.source = "drifted.csv"')
    with pytest.raises(SystemExit, match="3"):
        run_command(f"drift {path} --load two_logs --json")
    assert [record["column"] for record in json.loads(capsys.readouterr().out) if record["alarm"]] == ["reports.level"]


@pytest.mark.parametrize(("suffix", "expected"), [("parquet", [1, 2, 3]), ("csv", ["1", "2", "3"])])
def test_encode_without_rows_lists_entities_of_all_logs(suffix, expected):
    orders = LOG.filter(pl.col("id").is_in([1, 2]))
    reports = REPORTS.filter(pl.col("id").is_in([2, 3]))
    orders.write_parquet("orders.parquet")
    getattr(reports, f"write_{suffix}")(f"reports.{suffix}")
    logs = {"orders": wrap_log(orders), "reports": wrap_log(reports)}
    tabseq.LagFeatures(logs).fit(pl.DataFrame({"id": [1, 2, 3]})).save("merged")
    assert (
        read_output(f"encode orders.parquet --log reports=reports.{suffix} --load merged")["id"].to_list() == expected
    )


def test_single_log_model_takes_one_table():
    create_model("LagFeatures", wrap_log(LOG)).fit(X).save("single")
    options = "--load single --rows rows.csv"
    path = write_toml('orders.source = "log.csv"')
    assert read_output(f"encode {path} {options}").equals(read_output(f"encode data/log.csv {options}"))
    with pytest.raises(tabseq.InputError, match=r"has 2 logs.*the model was fitted on one"):
        read_output(f"encode data/paths.toml {options}")


def test_single_log_command_takes_its_options_from_file():
    path = write_toml('[orders]\nsource = "log.csv"\nentity = "id"\ntime = "t"\nignore = ["kind", "shop"]')
    expected = read_output("resample data/log.csv --entity id --time t --ignore kind --ignore shop --frequency 10")
    assert read_output(f"resample {path} --frequency 10").equals(expected)
    assert "kind" not in expected.columns
