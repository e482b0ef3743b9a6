"""The rows that a stream job scores if it is given none: one for each entity that its stream knows."""

import polars as pl

from tabseq.errors import InputError
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.io.keys import split_ids
from tabseq.io.names import match_name
from tabseq.sequences.cutoffs import may_be_fixed_cutoff, reads_full_history
from tabseq.serving.batch_content import BatchContent
from tabseq.serving.stream import Stream


def check_default_rows(model: RowEstimator) -> None:
    """Refuse a model that reads more of a row than one key."""
    first, *related = model.create_reader().preprocessors
    other_names = [*(name for preprocessor in related for name in preprocessor.key.row_columns), *first.static_roles]
    if other_names:
        names = list(dict.fromkeys([*first.key.row_columns, *other_names]))
        raise InputError(f"The model reads the columns {names} of each row, so --rows is needed: a table with them.")
    if not reads_full_history(model.cutoff) and not may_be_fixed_cutoff(model.cutoff):
        raise InputError(
            f"The cutoff is the column {model.cutoff!r}, but there is no --rows. Give one time with --cutoff."
        )


def create_default_rows(stream: Stream, contents: dict[str, BatchContent]) -> pl.DataFrame:
    """Sorted by key. A stream holds ids as text, so a column is integer only if it is in the batch."""
    preprocessor = stream.model.get_first_history().preprocessor
    log_name, log = next(iter(preprocessor.logs.items()))
    schema = contents[log_name].schema
    keys = split_ids(stream.list_entity_ids(), preprocessor.key.row_columns)
    log_names = log.reorder_key(keys.columns).key.log_columns
    dtypes = [schema.get(match_name(name, schema) or name, pl.String()) for name in log_names]
    return pl.DataFrame(list(map(_restore_integers, keys, dtypes))).sort(pl.all())


def _restore_integers(ids: pl.Series, dtype: pl.DataType) -> pl.Series:
    if not dtype.is_integer():
        return ids
    integers = ids.cast(dtype, strict=False)
    return integers if integers.cast(pl.String).equals(ids) else ids  # an earlier batch may have had other ids
