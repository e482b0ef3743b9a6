"""Categories get bounded codes, whatever their letter case or Unicode form."""

import polars as pl

from tabseq.preprocess import vocabulary
from tabseq.preprocess.vocabulary import Vocabulary


def test_vocabulary_size_is_bounded(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_CATEGORIES", 2)
    fitted = Vocabulary.fit(pl.Series(list("cccccbbbbaaaz")))
    codes = fitted.encode_column(pl.Series(["c", "b", "a", "z", "new", None]))
    assert codes.tolist() == [1, 2, 0, 0, 0, -1]


def test_category_matches_after_normalization():
    fitted = Vocabulary.fit(pl.Series(["Köln"] * 5 + ["aB"] * 4 + ["Ab"] * 3))
    codes = fitted.encode_column(pl.Series(["KO\u0308LN ", "aB", "Ab", "AB", "Bonn", None]))
    assert codes.tolist() == [1, 2, 3, 2, 0, -1]
