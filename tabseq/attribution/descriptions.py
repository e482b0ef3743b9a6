"""Describes steps in the user's own column names and values."""

import numpy as np

from tabseq.preprocess.schema import Schema
from tabseq.preprocess.vocabulary import RARE_CODE
from tabseq.sequences.steps import Steps

MAX_DESCRIBED_COLUMNS = 6
MAX_CATEGORY_LENGTH = 30


def describe_steps(schema: Schema, steps: Steps) -> list[str]:
    """One line for each step, such as "2 events: kind refund, amount 12.5"."""
    vocabulary_codes = steps.compute_modes() - schema.code_offsets[:-1]
    numbers = steps.values[:, : len(schema.number_names)]
    descriptions = []
    for event_count, codes, values in zip(steps.event_counts, vocabulary_codes, numbers, strict=True):
        cells = _describe_categories(schema, codes) + _describe_numbers(schema, values)
        if len(cells) > MAX_DESCRIBED_COLUMNS:
            cells = [*cells[:MAX_DESCRIBED_COLUMNS], "…"]
        prefix = f"{event_count:.0f} events: " if event_count > 1 else ""
        descriptions.append(prefix + ", ".join(cells))
    return descriptions


def _describe_categories(schema: Schema, codes: np.ndarray) -> list[str]:
    """`codes` holds each column's code in its own vocabulary, which is negative where the value is missing."""
    cells = []
    for (name, vocabulary), code in zip(schema.vocabularies.items(), codes.tolist(), strict=True):
        if code == RARE_CODE:
            cells.append(f"{name} (rare)")
        elif code > RARE_CODE:
            cells.append(f"{name} {vocabulary.categories[code - 1][:MAX_CATEGORY_LENGTH]}")
    return cells


def _describe_numbers(schema: Schema, values: np.ndarray) -> list[str]:
    named_values = zip(schema.number_names, values, strict=True)
    return [f"{name} {value:.4g}" for name, value in named_values if not np.isnan(value)]
