"""A saved file is an explicit spec, as docs/format.md describes it."""

import datetime as dt
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tabseq
from format_cases import CASES, compute_outputs, flatten_outputs
from synthetic_logs import create_model, wrap_log
from tabseq.persistence.archive import open_archive, write_archive
from tabseq.persistence.spec import hash_spec

ROOT = Path(__file__).parents[2]
RELEASED_DIRECTORY = ROOT / "tests" / "formats" / "2" / "cases"
FIELDS_WITH_FREE_KEYS = {"weights", "importance"}


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    """The format 3 manifest of every case's model, and of a stream of it."""
    directory = tmp_path_factory.mktemp("specs")
    for name, case in CASES.items():
        model = tabseq.load(RELEASED_DIRECTORY / f"{name}.tabseq")
        model.save(directory / name)
        if case.has_stream:
            tabseq.Stream.load(RELEASED_DIRECTORY / f"{name}.state.tabseq", model).save(directory / f"{name}.state")
    return [read_manifest(path) for path in directory.iterdir()]


def read_manifest(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


def list_field_names(value):
    if isinstance(value, list):
        return {name for item in value for name in list_field_names(item)}
    if not isinstance(value, dict):
        return set()
    return set(value) | list_field_names([item for name, item in value.items() if name not in FIELDS_WITH_FREE_KEYS])


def read_documented_names():
    return set(re.findall(r"`([$\w]+)`", (ROOT / "docs" / "format.md").read_text()))


def test_every_field_is_documented(manifests):
    documented_names = read_documented_names()
    constructor_names = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    parameters = [manifest["spec"].get("parameters") for manifest in manifests]
    assert list_field_names(parameters) <= documented_names | constructor_names
    assert list_field_names(manifests) - list_field_names(parameters) <= documented_names


def test_fields_that_format_2_lacks_are_documented(tmp_path):
    y = np.arange(200) % 2
    log = pl.DataFrame({"id": range(200), "t": 0, "kind": np.array(["buy", "visit"])[y ^ (np.arange(200) % 7 == 0)]})
    model = create_model("SequenceClassifier", wrap_log(log), cutoff=1, network=None, class_weight={0: 2})
    model.fit(log.select("id"), y).save(tmp_path / "model")
    spec = read_manifest(tmp_path / "model")["spec"]
    assert spec["fitted"]["bag_model"]
    spec["parameters"] = spec["parameters"]["class_weight"]
    spec["training_record"]["validation_scores"]["members"] = None  # its keys are free
    assert list_field_names(spec) <= read_documented_names() | set(vars(wrap_log(log)))


def test_manifest_holds_no_class_name(manifests):
    source = "\n".join(path.read_text() for path in (ROOT / "tabseq").rglob("*.py"))
    class_names = set(re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert "Schema" in class_names
    assert not class_names & set(re.findall(r"\w+", json.dumps(manifests)))


def change_defaults(monkeypatch):
    """Change the constants that new models are made from, as a later release might."""
    module_names = ["preprocess.scaling", "preprocess.schema", "features.lag_defaults", "sequences.profile"]
    module_names += ["inference.anomaly_calibration", "ensemble.table", "ensemble.target_encoding"]
    for module in (sys.modules[f"tabseq.{name}"] for name in module_names):
        for name, value in vars(module).copy().items():
            if name.isupper() and type(value) in (int, float) and name != "NO_FOLD":
                monkeypatch.setattr(module, name, value * 2)


@pytest.mark.parametrize("name", ["lags-shared-category", "encoder-text", "classifier-multiclass", "detector"])
def test_new_defaults_do_not_change_a_saved_model(name, manifests, monkeypatch):
    expected = flatten_outputs(compute_outputs(name, RELEASED_DIRECTORY))
    change_defaults(monkeypatch)
    np.testing.assert_equal(flatten_outputs(compute_outputs(name, RELEASED_DIRECTORY)), expected)


def make_spec(**changes):
    spec = {
        "type": "example",
        "array": np.arange(6, dtype=np.float32).reshape(2, 3),
        "column": pl.Series(["a", "b"]),
        "times": [dt.datetime(2024, 1, 2, 3), dt.timedelta(days=2)],
        "text": "tree " * 1000,
        "nested": {"infinity": -np.inf, "scalar": 0.5, "nothing": None},
    }
    return spec | changes


def test_spec_survives_saving_and_loading(tmp_path):
    expected = make_spec()
    write_archive(expected, tmp_path / "example")
    with open_archive(tmp_path / "example") as spec:
        actual = spec
    assert hash_spec(actual) == hash_spec(expected)
    assert actual.pop("column").to_list() == expected.pop("column").to_list()
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"array": np.arange(6, dtype=np.float32).reshape(3, 2)},
        {"array": np.ones((2, 3), np.float32)},
        {"column": pl.Series(["a", "c"])},
        {"times": [dt.datetime(2024, 1, 2, 3), dt.timedelta(days=3)]},
        {"text": "tree " * 999 + "leaf "},
        {"nested": {"infinity": -np.inf, "scalar": 0.25, "nothing": None}},
    ],
)
def test_hash_depends_on_every_value(changes):
    assert hash_spec(make_spec(**changes)) != hash_spec(make_spec())
