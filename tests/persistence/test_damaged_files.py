"""A damaged or unsupported model file is refused by name, and a failed save leaves the previous file."""

import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabseq
from invalid_inputs import LOG, X, fit_encoder
from synthetic_logs import compute_output
from tabseq.persistence import archive

INVALID_VALUES = [None, -1, 10**15, 0.5, "x", [], {}, {"$array": "1000000"}]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.tabseq"
    fit_encoder().save(path)
    return path


def read_manifest(path):
    with zipfile.ZipFile(path) as file:
        return json.loads(file.read(archive.MANIFEST_NAME))


def copy_with_manifest(path, **fields):
    """Copy the file, with these fields of its manifest replaced."""
    manifest = json.dumps(read_manifest(path) | fields)
    copy_path = path.with_suffix(".changed")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy_path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, manifest if name == archive.MANIFEST_NAME else source.read(name))
    return copy_path


def replace_random_leaf(tree, random, value):
    key = random.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if tree[key] and isinstance(tree[key], dict | list):
        replace_random_leaf(tree[key], random, value)
    else:
        tree[key] = value


def test_newer_format_is_refused(model_path):
    with pytest.raises(tabseq.InputError, match=r"format 99.*Upgrade"):
        tabseq.load(copy_with_manifest(model_path, format=99))


def test_unknown_model_type_is_refused(model_path):
    spec = read_manifest(model_path)["spec"] | {"type": "Popen"}
    with pytest.raises(tabseq.InputError, match=r"damaged.*KeyError\('Popen'\)"):  # the lookup fails, not a call
        tabseq.load(copy_with_manifest(model_path, spec=spec))


def test_unknown_class_in_format_2_is_refused(model_path):
    objects = [{"class": "Popen", "parts": {"dict": {}}}]
    with pytest.raises(tabseq.InputError, match=r"damaged.*KeyError\('Popen'\)"):
        tabseq.load(copy_with_manifest(model_path, format=2, model="Popen", objects=objects))


def test_oversized_file_is_refused(model_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(tabseq.InputError, match="limit"):
        tabseq.load(model_path)


@given(st.integers(0, 10**6))
@settings(max_examples=60)
def test_corrupted_file_is_refused_or_gives_same_output(model_path, seed):
    rng = np.random.default_rng(seed)
    content = bytearray(model_path.read_bytes())
    content[rng.integers(len(content))] ^= 1 + rng.integers(255)
    if seed % 4 == 0:
        content = content[: rng.integers(len(content))]
    corrupted_path = model_path.with_suffix(".bad")
    corrupted_path.write_bytes(content)
    try:
        model = tabseq.load(corrupted_path, LOG)
    except tabseq.InputError as error:
        assert "m.bad" in str(error)
    else:
        np.testing.assert_array_equal(compute_output(model, X), compute_output(tabseq.load(model_path, LOG), X))


@given(st.randoms(use_true_random=False), st.sampled_from(INVALID_VALUES))
@settings(max_examples=60)
def test_edited_manifest_is_refused_or_opens(model_path, random, value):
    spec = read_manifest(model_path)["spec"]
    replace_random_leaf(spec, random, value)
    try:
        assert isinstance(tabseq.load(copy_with_manifest(model_path, spec=spec)), tabseq.SequenceEncoder)
    except tabseq.InputError as error:
        assert "m.changed" in str(error)


def test_failed_save_leaves_previous_file(model_path, monkeypatch):
    model = tabseq.load(model_path)
    expected_content = model_path.read_bytes()
    expected_paths = set(model_path.parent.iterdir())

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(model_path)
    assert model_path.read_bytes() == expected_content
    assert set(model_path.parent.iterdir()) == expected_paths
