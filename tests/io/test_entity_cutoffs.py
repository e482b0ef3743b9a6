"""Ids match as text, whether the log holds text or integers."""

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tabseq.io import hashing
from tabseq.io.entity_cutoffs import UNKNOWN_ENTITY, EntityCutoffs

INTEGERS = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)


@given(st.lists(INTEGERS.map(str) | st.sampled_from(["00", "+1", "a", "é"]), unique=True), st.lists(INTEGERS))
def test_entity_numbers_match_text_lookup(row_ids, log_ids):
    cutoffs = EntityCutoffs(pl.Series(row_ids, dtype=pl.String), np.zeros(len(row_ids)), np.zeros(len(row_ids)))
    expected = [row_ids.index(str(value)) if str(value) in row_ids else UNKNOWN_ENTITY for value in log_ids]
    integers = pl.Series(log_ids, dtype=pl.Int64)
    assert cutoffs.number_entities(integers).tolist() == expected
    assert cutoffs.number_entities(integers.cast(pl.String)).tolist() == expected


def test_hash_is_independent_of_id_count(monkeypatch):
    ids = pl.Series(["abc", "7", "é"])
    hashes = hashing.hash_ids(ids).to_list()
    monkeypatch.setattr(hashing, "MIN_QUERY_IDS", 0)
    assert hashing.hash_ids(ids).to_list() == hashes
    assert hashes[0] == 8250560606382298838
