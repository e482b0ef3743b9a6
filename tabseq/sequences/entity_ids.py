"""Distinguishes ids that are spelled differently in X and in a log from the ids of new entities."""

from collections.abc import Sequence

import polars as pl

from tabseq.errors import InputError, emit_warning
from tabseq.io.keys import NULL_ID, split_ids
from tabseq.io.log_scanner import LogScanner

MIN_SUSPICIOUS_IDS = 20  # fewer unknown ids than this are taken for new entities, unless their spelling says otherwise

_INTEGER = r"^-?\d+$"
_UUID = r"^\{?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?$"
_INTEGRAL_FLOAT = r"^(-?\d+)\.0+$"
_LEADING_ZEROS = r"(^|[^\d.])0+(\d)"
_MIXED_CASE = r"\p{Ll}.*\p{Lu}|\p{Lu}.*\p{Ll}"
_NON_LETTER = r"\P{L}"
_AFFIXED_INTEGER = r"^\D*0*(\d+)\D*$"


def check_entity_ids(scanner: LogScanner, row_ids: pl.Series) -> bool:
    """Refuse a log that spells X's ids differently. Returns whether any log has one of X's entities."""
    has_match = False
    for view in scanner.views:
        if view.contains_any_entity(scanner.cutoffs):
            has_match = True
        else:
            check_key_spelling(row_ids, view.read_entity_ids(), view.entity_columns, view.table.label)
    return has_match


def check_key_spelling(row_ids: pl.Series, log_ids: pl.Series, names: Sequence[str], log_label: str) -> None:
    """`check_id_spelling` for each of the key's columns `names` in which the two have no value in common."""
    row_keys = split_ids(row_ids.filter(row_ids != NULL_ID), names)
    log_keys = split_ids(log_ids, names)
    for name in names:
        if not row_keys[name].is_in(log_keys[name].implode()).any():
            check_id_spelling(row_keys[name].unique(), log_keys[name].unique(), f"column {name!r} of {log_label}")


def warn_of_unknown_ids(row_ids: pl.Series, key_label: str = "") -> None:
    """For an X that shares no id with the events. `key_label` names the key, if there are several."""
    scope = f" under {key_label}" if key_label else ""
    row_ids = row_ids.filter(row_ids != NULL_ID)
    if len(row_ids) >= MIN_SUSPICIOUS_IDS:
        emit_warning(
            f"None of X's {len(row_ids):,} entities has an event{scope}, so every history is empty. X has ids like "
            f"{row_ids.min()!r}. Unless all of them are new, check that the log spells its ids the same way."
        )


def check_id_spelling(row_ids: pl.Series, log_ids: pl.Series, log_label: str) -> None:
    """Refuse if one of `row_ids` is another spelling of one of `log_ids`. The two must have no id in common."""
    pairs = _match_canonical_ids(row_ids, log_ids)
    if pairs.is_empty():
        pairs = _match_affixed_ids(row_ids, log_ids)
    if not pairs.is_empty():
        row_id, log_id = pairs.sort("row_id", "log_id").select("row_id", "log_id").row(0)
        raise InputError(
            f"None of X's entities is in the log: X has ids like {row_id!r}, and {log_label} has ids like "
            f"{log_id!r}. Spell them the same way."
        )


def _join_on_key(row_ids: pl.Series, log_ids: pl.Series, key: pl.Expr) -> pl.DataFrame:
    """The pairs of ids with equal keys. `key` is computed from the column `id`."""
    row_keys = row_ids.to_frame("id").select(row_id="id", key=key)
    log_keys = log_ids.to_frame("id").select(log_id="id", key=key)
    return row_keys.join(log_keys.sort("log_id").unique("key", keep="first"), on="key")


def _match_canonical_ids(row_ids: pl.Series, log_ids: pl.Series) -> pl.DataFrame:
    """Ids that differ in padding, letter case, Unicode form, a trailing `.0` or a UUID's punctuation."""
    key = pl.col("id").str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    key = pl.when(key.str.contains(_UUID)).then(key.str.replace_all(r"[{}-]", "")).otherwise(key)
    key = key.str.replace(_INTEGRAL_FLOAT, "${1}").str.replace_all(_LEADING_ZEROS, "${1}${2}")
    # In ids that mix both cases, such as base-62 keys, the case is significant.
    is_case_significant = pl.all_horizontal(pl.col("row_id", "log_id").str.contains(_MIXED_CASE))
    row_letters = pl.col("row_id").str.replace_all(_NON_LETTER, "")
    log_letters = pl.col("log_id").str.replace_all(_NON_LETTER, "")
    return _join_on_key(row_ids, log_ids, key).filter((row_letters == log_letters) | ~is_case_significant)


def _match_affixed_ids(row_ids: pl.Series, log_ids: pl.Series) -> pl.DataFrame:
    """Integers that have a prefix or a suffix on one side only, such as `17` and `C0017`."""
    pairs = _join_on_key(row_ids, log_ids, pl.col("id").str.extract(_AFFIXED_INTEGER))
    is_row_integer = row_ids.str.contains(_INTEGER)
    is_log_integer = log_ids.str.contains(_INTEGER)
    log_has_affix = is_row_integer.all() and not is_log_integer.any()
    # A few ids like `new_1` are probably placeholders for new entities.
    rows_have_affix = is_log_integer.all() and not is_row_integer.any() and len(pairs) >= MIN_SUSPICIOUS_IDS
    return pairs if log_has_affix or rows_have_affix else pairs.clear()
