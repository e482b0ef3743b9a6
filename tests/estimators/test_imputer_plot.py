"""`SequenceImputer.plot_entity`."""

import functools
from xml.etree import ElementTree

import polars as pl
import pytest

import tabseq
from synthetic_logs import SMALL_SETTINGS, assert_close, make_log, wrap_log

NAME = "$a_{$ <b>"
LOG = make_log(0, 10, 200).fill_nan(None).unique(["id", "t"], maintain_order=True).rename({"amount": NAME})


@functools.cache
def fit_imputer():
    return tabseq.SequenceImputer(**SMALL_SETTINGS).fit(wrap_log(LOG))


def test_plot_shows_values_of_transform():
    plot = fit_imputer().plot_entity(LOG.to_pandas(), 3, columns=NAME, every=5)
    expected = fit_imputer().transform(LOG, interval=True, every=5).filter(id=3).sort("t")
    assert plot.table["time"].equals(expected["t"])
    assert_close(plot.table["value", "low", "high"], expected[NAME, f"{NAME}__low", f"{NAME}__high"])
    (axes,) = plot.figure.axes
    observed, imputed = axes.lines
    assert observed.get_ydata().tolist() == LOG.filter(id=3).sort("t")[NAME].drop_nulls().to_list()
    assert len(imputed.get_ydata()) == len(axes.collections[0].get_segments()) == expected[f"{NAME}__filled"].sum()


def test_plot_keeps_names_as_text(tmp_path):
    plot = fit_imputer().plot_entity(LOG.with_columns(id=pl.format('"><i>{}', "id")), '"><i>3')
    plot.save(tmp_path / "plot.svg")
    assert {NAME, "level", 'id "><i>3'} <= set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert plot._repr_html_().count("<") == 1


def test_unknown_entity_or_column_is_refused():
    with pytest.raises(tabseq.InputError, match="no entity 99"):
        fit_imputer().plot_entity(LOG, 99)
    with pytest.raises(tabseq.InputError, match="no column 'kind' in the imputed numbers"):
        fit_imputer().plot_entity(LOG, 3, columns=["kind"])
