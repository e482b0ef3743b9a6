"""A TOML file gives the logs that the same description gives in Python, and its errors name their location."""

import datetime as dt
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import tabseq
from tabseq import cli
from tabseq.cli.inputs import create_logs
from tabseq.cli.option_groups import MultiLogOptions
from tabseq.cli.toml_logs import LOG_KEYS

CARD = '[card]\nsource = "payments.csv"\nentity = "card"\ntime = "at"\n'
TERMINAL = '[terminal]\nlog = "card"\nkey_by = "terminal"\n'
SOURCE_NAMES = ("payments.csv", "reports.csv", "products.csv", "prices.csv")
ALL_SOURCES = f"""{CARD}
lookups.product = "products.csv"
[reports]
source = "reports.csv"
entity = "card"
time = "at"
lookups.product = {{ source = "prices.csv", entity = "product", time = "from" }}
"""


@pytest.fixture(autouse=True)
def enter_source_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in SOURCE_NAMES:
        Path(name).write_text("a,b\n")


def read_logs(text, path="logs.toml", **options):
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return create_logs(MultiLogOptions(given=options, source=path, **options))


def list_specs(logs):
    return [(name, log.source, log.to_spec()) for name, log in logs.items()]


def test_tables_equal_python_logs_in_order():
    actual = read_logs("""
        [terminal]
        log = "card"
        key_by = "terminal"
        [card]
        source = "payments.csv"
        entity = "card"
        time = "at"
        categorical = "product"
        known_at = "2d"
        drop_null_keys = true
        lookups.product = "products.csv"
        lookups."product.brand" = { source = "prices.csv", entity = "brand", time = "from", known_at = 3 }
        [pair]
        log = "card"
        key_by = ["card", { brand = "product.brand" }]
        [reports]
        source = "reports.csv"
        entity = ["card", "terminal"]
        time = "at"
        key_by = { shop = "terminal" }
        [later_reports]
        log = "reports"
        key_by = "card"
        known_at = "received"
    """)
    prices = tabseq.Events("prices.csv", entity="brand", time="from", known_at=3)
    payments = tabseq.Events(
        "payments.csv",
        entity="card",
        time="at",
        categorical=["product"],
        known_at=dt.timedelta(days=2),
        drop_null_keys=True,
        lookups={"product": "products.csv", "product.brand": prices},
    )
    report_arguments = {"entity": ["card", "terminal"], "time": "at"}
    expected = {
        "terminal": payments.key_by("terminal"),
        "card": payments,
        "pair": payments.key_by("card", brand="product.brand"),
        "reports": tabseq.Events("reports.csv", **report_arguments).key_by(shop="terminal"),
        "later_reports": tabseq.Events("reports.csv", **report_arguments, known_at="received").key_by("card"),
    }
    assert list_specs(actual) == list_specs(expected)
    assert actual["pair"].lookups["product"] == "products.csv"
    assert actual["pair"].lookups["product.brand"].source == "prices.csv"


def test_every_argument_of_events_has_a_key():
    assert {field.name for field in fields(tabseq.Events)} - set(LOG_KEYS) == {"row_entity"}


def test_one_table_equals_options():
    events = read_logs(b"\xef\xbb\xbf" + CARD.replace("\n", "\r\n").encode(), "LOGS.TOML")
    assert events.to_spec() == tabseq.Events(None, entity="card", time="at").to_spec()


def test_paths_are_relative_to_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("run[1]").mkdir()
    Path("run[1]/part.csv").write_text("card,at\n1,2\n")
    sources = {"file": "part.csv", "glob": "p*.csv", "parent": "../prices.csv", "home": "~/reports.csv"}
    text = "".join(f'{name}.source = "{source}"\n' for name, source in sources.items())
    logs = read_logs(text, "run[1]/logs.toml", entity=["card"], time="at")
    expected = ["run[1]/part.csv", "run[[]1]/p*.csv", "run[1]/../prices.csv", str(tmp_path / "reports.csv")]
    assert [log.source for log in logs.values()] == expected


def test_spellings_of_one_file_give_one_source(tmp_path):
    Path("link.csv").symlink_to("payments.csv")
    sources = ["payments.csv", "./payments.csv", tmp_path / "payments.csv", "link.csv"]
    text = "".join(f'log{index}.source = "{source}"\n' for index, source in enumerate(sources))
    text += 'log0.lookups.product = "prices.csv"\n'
    text += f'log1.lookups.product = "{tmp_path}/prices.csv"\n'
    logs = read_logs(text, entity=["card"], time="at")
    assert {log.source for log in logs.values()} == {"payments.csv"}
    assert logs["log0"].lookups == logs["log1"].lookups


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": The file has 0 tables"),
        ('source = "payments.csv"', ": The top-level key 'source' must be a table"),
        (CARD.replace("[card]", "[[card]]"), ": The top-level key 'card' must be a table"),
        (CARD.replace("[card]", '[""]'), ": The top-level key '' must be a table with a name"),
        (CARD + "order = at", ": Invalid TOML: Invalid value (at line 5"),
        (CARD + CARD, ": Invalid TOML: Cannot declare ('card',) twice"),
        (CARD.encode("utf-16"), ": The file starts with a UTF-16 byte order mark"),
        (CARD.encode() + b"# \xe9", ": The byte at offset 61 is not UTF-8"),
        (CARD + 'known-at = "2d"', ", table [card]: Unknown key 'known-at'. Did you mean 'known_at'?"),
        (CARD + 'xyz = "2d"', ", table [card]: Unknown key 'xyz'. Use one of ['source', 'entity'"),
        ('[card]\nentity = "card"', ", table [card]: The key 'source' is needed"),
        ('[card]\nsource = "payments.csv"', ", table [card]: The key 'entity' is needed"),
        ('[card]\nsource = "absent.csv"', ", table [card], key 'source': There is no file 'absent.csv'"),
        ('[card]\nsource = "*.parquet"', ", table [card], key 'source': No file matches"),
        ('[card]\nsource = ["payments.csv"]', ", table [card], key 'source': The value must be a non-empty string"),
        (CARD + "order = 3", ", table [card], key 'order': The value must be a non-empty string, not 3"),
        (CARD + 'ignore = ["a", 1]', ", table [card], key 'ignore': The value must be a column name or an array"),
        (CARD + 'drop_null_keys = "no"', ", table [card], key 'drop_null_keys': The value must be true or false"),
        (CARD + "known_at = true", ", table [card], key 'known_at': The value must be a column name, a delay"),
        (CARD + 'known_at = "1m"', ", table [card], key 'known_at': known_at='1m' is ambiguous"),
        (CARD + 'variable = "name"', ", table [card]: A long log needs both"),
        (CARD + "key_by = []", ", table [card], key 'key_by': The value must be one or more columns"),
        (CARD + 'key_by = [["a"]]', ", table [card], key 'key_by': The value must be a column name"),
        (CARD + 'key_by = ["a", "a"]', ", table [card], key 'key_by': The key ['a', 'a'] has the column 'a' twice"),
        (CARD + 'lookups = "products.csv"', ", table [card], key 'lookups': The value must be a table"),
        (CARD + 'lookups.a = "absent.csv"', ", table [card.lookups], key 'a': There is no file"),
        (CARD + 'lookups.a.b = "prices.csv"', ", table [card.lookups.a]: Unknown key 'b'"),
        (
            CARD + 'lookups."a.b" = { source = "prices.csv", entity = "b" }',
            """, table [card.lookups."a.b"]: The key 'time' is needed""",
        ),
        (CARD + TERMINAL + 'source = "reports.csv"', ", table [terminal]: The keys 'log' and 'source'"),
        (CARD + '[terminal]\nlog = "card"', ", table [terminal]: The key 'key_by' is needed"),
        (
            CARD + TERMINAL.replace('"card"', '"cards"'),
            ", table [terminal], key 'log': There is no table [cards] with a 'source'. Did you mean 'card'?",
        ),
        (TERMINAL.replace('"card"', '"terminal"'), ", table [terminal], key 'log': There is no table [terminal]"),
    ],
)
def test_error_names_file_table_and_key(text, message):
    with pytest.raises(tabseq.InputError, match="^" + re.escape("logs.toml" + message)):
        read_logs(text)


def test_missing_file_is_refused():
    with pytest.raises(tabseq.InputError, match=r"Can't read 'absent\.toml'"):
        create_logs(MultiLogOptions(given={}, source="absent.toml"))


def test_options_complete_every_table():
    text = CARD + 'ignore = "note"\nknown_at = "1d"\nlookups.product = "products.csv"\n' + TERMINAL
    options = {"entity": ["Card"], "known_at": "24h", "ignore": ["id"], "order": "line"}
    logs = read_logs(text, **options, lookup=["product=./products.csv", "item=prices.csv"])
    assert [log.entity for log in logs.values()] == ["card", "terminal"]
    for log in logs.values():
        assert (log.ignore, log.order) == (("note", "id"), "line")
        assert log.lookups == {"product": "products.csv", "item": "prices.csv"}


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"entity": ["card", "terminal"]}, "entity"),
        ({"time": "day"}, "time"),
        ({"known_at": "2d"}, "known_at"),
        ({"drop_null_keys": True}, "drop_null_keys"),
        ({"lookup": ["product=prices.csv"]}, "lookups.product"),
    ],
)
def test_option_that_contradicts_file_is_refused(options, key):
    text = CARD + 'known_at = "1d"\ndrop_null_keys = false\nlookups.product = "products.csv"\n'
    with pytest.raises(tabseq.InputError, match=rf"^logs\.toml, table \[card\], key '{key}': The value is .*, but --"):
        read_logs(text, **options)


def run_command(command_line):
    cli.app(shlex.split(command_line), standalone_mode=False)


@pytest.mark.parametrize(
    "command", ["impute", "anomalies", "forecast --column a", "resample --frequency 1", "impute --frequency 1"]
)
def test_single_log_command_refuses_several_logs(command):
    Path("logs.toml").write_text(CARD + TERMINAL)
    with pytest.raises(tabseq.InputError, match=r"2 logs, \['card', 'terminal'\], but this command takes one"):
        run_command(f"{command} logs.toml -o out.csv")


@pytest.mark.parametrize("name", ["logs.toml", *SOURCE_NAMES])
@pytest.mark.parametrize(
    "command",
    [
        "encode -o out.csv --save",
        "predict --rows rows.csv --label y -o",
        "report -o",
        "tune --rows rows.csv --label y --study",
        "resample --frequency 1 -o",
    ],
)
def test_output_cannot_replace_file_or_its_sources(command, name):
    Path("logs.toml").write_text(ALL_SOURCES)
    Path("output").mkdir()
    Path("output/link.csv").symlink_to(Path(name).absolute())
    content = Path(name).read_text()
    with pytest.raises(tabseq.InputError, match=f"would destroy '../{name}'"), pytest.MonkeyPatch.context() as patch:
        patch.chdir("output")
        run_command(f"{command} link.csv ../logs.toml")
    assert Path(name).read_text() == content
