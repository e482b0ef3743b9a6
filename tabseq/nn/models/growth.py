"""Adds rows to a network's embedding tables when `partial_fit` extends its vocabularies."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def find_source_codes(
    old_cardinalities: Sequence[int], new_cardinalities: Sequence[int], rare_code: int = 0
) -> np.ndarray:
    """Per row of the grown table, the old row that initializes it: its own, or else its column's `rare_code`."""
    sources = [np.empty(0, np.int64)]
    first_row = 0
    for old_count, new_count in zip(old_cardinalities, new_cardinalities, strict=True):
        codes = np.arange(new_count)
        sources.append(first_row + np.where(codes < old_count, codes, rare_code))
        first_row += old_count
    return np.concatenate(sources)


def find_new_codes(source_codes: np.ndarray) -> np.ndarray:
    """Per row of the old table, its index in the grown one."""
    return np.unique(source_codes, return_index=True)[1]


def grow_table(spec: dict[str, Any], name: str, source_codes: np.ndarray) -> dict[str, Any]:
    """A network's spec with more rows in the weight `name`. New rows have no importance, so they move freely."""
    weights = spec["weights"] | {name: spec["weights"][name][source_codes]}
    importance = dict(spec["importance"])
    if importance:
        is_old = np.zeros(len(source_codes), bool)
        is_old[find_new_codes(source_codes)] = True
        importance[name] = importance[name][source_codes] * is_old[:, None]
    return spec | {"weights": weights, "importance": importance}


def grow_backbone(spec: dict[str, Any], cardinalities: Sequence[int]) -> dict[str, Any]:
    """A network's spec for event vocabularies of these sizes. A new category starts from the rare one's embedding."""
    source_codes = find_source_codes(spec["inputs"]["cardinalities"], cardinalities)
    return _set_cardinalities(grow_table(spec, "backbone.embeddings", source_codes), cardinalities)


def grow_related_backbones(spec: dict[str, Any], related_cardinalities: Sequence[Sequence[int]]) -> dict[str, Any]:
    """`grow_backbone` for each related history of a supervised network that has a backbone of its own."""
    related = list(spec["related"])
    for index, cardinalities in enumerate(related_cardinalities):
        if related[index]["like_history"] is None:
            source_codes = find_source_codes(related[index]["inputs"]["cardinalities"], cardinalities)
            spec = grow_table(spec, f"related_backbones.{index + 1}.embeddings", source_codes)
            related[index] = _set_cardinalities(related[index], cardinalities)
    return spec | {"related": related}


def _set_cardinalities(spec: dict[str, Any], cardinalities: Sequence[int]) -> dict[str, Any]:
    return spec | {"inputs": spec["inputs"] | {"cardinalities": list(cardinalities)}}
