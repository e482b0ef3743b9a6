"""Kernels for a bag of categories: per term, its scale times the logarithm of one plus its count in a history.

The bag itself is never stored. Each entry of a step adds an increment to it, which depends on a counter of the term's
earlier occurrences, so linear functions of the bag and its squared norm are running sums. Counters saturate: with one
bit, the bag is binary.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from tabseq.jit import compile_kernel

WORD_DTYPE = np.uint16  # counters are packed into words
WORD_BITS = 16


class TermTable(NamedTuple):
    """A term is a category that the bag includes."""

    term_by_code: np.ndarray  # -1 for a code that is no term
    scales: np.ndarray  # per term
    counter_indices: np.ndarray  # per term
    counter_bits: int  # a divisor of `WORD_BITS`; or zero, if each occurrence counts as a distinct term


class StepEntries(NamedTuple):
    """The fields of `Steps` that hold categories."""

    bags: np.ndarray
    codes: np.ndarray
    counts: np.ndarray


@njit(inline="always")
def _count_term(terms: TermTable, term: int, count: float, counters: np.ndarray) -> tuple[float, float]:
    """Updates the term's counter, and returns the increments of the term's value and of the bag's squared norm."""
    scale = terms.scales[term]
    if not terms.counter_bits:
        return count * scale * math.log(2), count * (scale * math.log(2)) ** 2
    word, shift = divmod(terms.counter_indices[term] * terms.counter_bits, WORD_BITS)
    max_count = (1 << terms.counter_bits) - 1
    previous_count = (counters[word] >> shift) & max_count
    added_count = min(int(count), max_count - previous_count)
    counters[word] += added_count << shift
    previous_value = scale * math.log(1 + previous_count)
    value = scale * math.log(1 + previous_count + added_count)
    return value - previous_value, value**2 - previous_value**2


@compile_kernel()
def accumulate_products(
    entries: StepEntries,
    step_slots: np.ndarray,
    row_ends: np.ndarray,
    row_slots: np.ndarray,
    terms: TermTable,
    weights: np.ndarray,
    counters: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Moves `counters` and `sums` past the steps, and returns each row's `sums` at its cutoff.

    Args:
        weights: Of shape (term, column).
        sums: Per slot, the bag's product with each column of `weights`, and then its squared norm.
    """
    row_sums = np.empty((len(row_ends), sums.shape[1]))
    row = 0
    for step in range(len(step_slots) + 1):
        while row < len(row_ends) and row_ends[row] <= step:
            for column in range(sums.shape[1]):
                row_sums[row, column] = sums[row_slots[row], column]
            row += 1
        if step == len(step_slots):
            break
        slot = step_slots[step]
        for entry in range(entries.bags[step, 0], entries.bags[step, -1]):
            term = terms.term_by_code[entries.codes[entry]]
            if term >= 0:
                increment, norm_increment = _count_term(terms, term, entries.counts[entry], counters[slot])
                for column in range(weights.shape[1]):
                    sums[slot, column] += increment * weights[term, column]
                sums[slot, -1] += norm_increment
    return row_sums


@compile_kernel()
def collect_increments(
    entries: StepEntries,
    row_entities: np.ndarray,
    row_starts: np.ndarray,
    row_ends: np.ndarray,
    terms: TermTable,
    word_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's bag less that of its entity's previous row, as the three arrays of a CSR matrix; and squared norms."""
    values = np.empty(len(entries.codes), np.float32)
    cell_terms = np.empty(len(entries.codes), np.int32)
    offsets = np.zeros(len(row_ends) + 1, np.int64)
    squared_norms = np.empty(len(row_ends))
    latest_cells = np.full(len(terms.scales), -1)
    counters = np.zeros(word_count, WORD_DTYPE)
    squared_norm = 0.0
    cell_count = 0
    for row in range(len(row_ends)):
        first_step = row_ends[row - 1]
        if row == 0 or row_entities[row] != row_entities[row - 1]:
            first_step = row_starts[row]
            counters[:] = 0
            squared_norm = 0.0
        for step in range(first_step, row_ends[row]):
            for entry in range(entries.bags[step, 0], entries.bags[step, -1]):
                term = terms.term_by_code[entries.codes[entry]]
                if term < 0:
                    continue
                if latest_cells[term] < offsets[row]:
                    latest_cells[term] = cell_count
                    cell_terms[cell_count] = term
                    values[cell_count] = 0
                    cell_count += 1
                increment, norm_increment = _count_term(terms, term, entries.counts[entry], counters)
                values[latest_cells[term]] += increment
                squared_norm += norm_increment
        offsets[row + 1] = cell_count
        squared_norms[row] = squared_norm
    return values[:cell_count].copy(), cell_terms[:cell_count].copy(), offsets, squared_norms
