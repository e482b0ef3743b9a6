"""What a fit reads, and the `Preprocessor` that it learns."""

import numpy as np
import polars as pl

import tabseq
from synthetic_logs import make_log, make_rows, wrap_log
from tabseq.io.types import Role
from tabseq.persistence.archive import open_archive, write_archive
from tabseq.persistence.spec import hash_spec
from tabseq.preprocess.labels import Labels
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.training_data import read_further_training_data, read_training_data
from tabseq.sequences.watermarks import Watermarks

LOG = make_log(0)
X, Y = make_rows(0)
TRAINING = tabseq.Training()


def test_training_rows_equal_rows_read_after_fit():
    data = read_training_data(wrap_log(LOG), X, "cutoff", None, TRAINING)
    assert data.preprocessor.static_roles == {"kind": Role.CATEGORY, "size": Role.NUMBER}
    rows = data.preprocessor.read_row_table(X, wrap_log(LOG), "cutoff").sort_rows()
    np.testing.assert_array_equal(data.rows.position, rows.position)
    for name in ("kind", "size"):
        assert data.rows.static[name].to_list() == X[name].gather(rows.position).to_list()


def test_only_shared_columns_are_read_on_request():
    data = read_training_data(wrap_log(LOG), X.rename({"kind": "Kind"}), "cutoff", None, TRAINING, False)
    assert data.preprocessor.static_roles == {"Kind": Role.CATEGORY}
    assert data.preprocessor.shared_columns == {"Kind": "kind"}


def test_further_fit_adds_zero_weight_rows_for_earlier_entities():
    is_earlier = (X["id"] < 25).to_numpy()
    earlier_rows = X.filter(is_earlier)
    later_rows = X.filter(~is_earlier)
    earlier = read_training_data(wrap_log(LOG), earlier_rows, "cutoff", None, TRAINING)
    watermarks = Watermarks.from_training_data(earlier.rows, earlier.dataset.steps)
    labels = Labels.from_arguments(Y[~is_earlier], None, len(later_rows), "auto")

    data = read_further_training_data(
        earlier.preprocessor, wrap_log(LOG), later_rows, "cutoff", labels, TRAINING, watermarks
    )

    assert data.added_row_count == earlier_rows["id"].n_unique()
    is_added = data.rows.position >= len(later_rows)
    np.testing.assert_array_equal(data.labels.weights, ~is_added)
    np.testing.assert_array_equal(data.rows.cutoff[is_added], watermarks.times)
    np.testing.assert_array_equal(data.rows.restore_order(data.labels.y)[: len(later_rows)], Y[~is_earlier])


def test_preprocessor_spec_round_trips(tmp_path):
    logs = {"orders": wrap_log(LOG, known_at=2), "calls": wrap_log(LOG.select("id", "t", pl.col("level")))}
    original = read_training_data(logs, X.drop("cutoff"), 30, None, TRAINING).preprocessor
    write_archive({"type": "preprocessor", "preprocessor": original.to_spec()}, tmp_path / "file")
    with open_archive(tmp_path / "file") as file_spec:
        spec = file_spec["preprocessor"]
    assert spec["static_columns"] == [{"name": "kind", "role": "category"}, {"name": "size", "role": "number"}]
    assert spec["shared_columns"] == [{"row_column": "kind", "log_column": "orders.kind"}]
    assert [log["name"] for log in spec["logs"]] == ["calls", "orders"]
    assert spec["log_extent"] == {"end": LOG["t"].max() + 2, "event_count": 2 * len(LOG)}
    assert hash_spec(Preprocessor.from_spec(spec).to_spec()) == hash_spec(original.to_spec())
