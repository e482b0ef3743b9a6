"""Initial embeddings from the co-occurrence of categories, which gradient descent is slow to find if they are many."""

import numpy as np
from scipy import sparse

from tabseq.sequences.steps import Steps

ITERATION_COUNT = 8
MAX_ENTRIES = 1 << 21  # of the first entities, which are a random sample
PRIOR_COUNT = 20  # occurrences without a context; they shrink the embeddings of rare categories
EMBEDDING_SCALE = 0.3  # the root mean square of an occurrence's embedding


def count_step_categories(steps: Steps, step_mask: np.ndarray, code_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """A matrix of shape (step, code) that says which codes a sample of the masked steps has, and their entities."""
    offsets = np.append(steps.bags[:, 0], steps.bags[-1, -1]) - steps.entry_range.start
    codes = steps.codes[steps.entry_range]
    step_count = max(int(np.searchsorted(offsets, MAX_ENTRIES)) - 1, 1)
    offsets = offsets[: step_count + 1]
    matrix = sparse.csr_array(
        (np.ones(offsets[-1], np.float32), codes[: offsets[-1]], offsets), (step_count, code_count)
    )
    sampled_steps = np.flatnonzero(step_mask[:step_count])
    return matrix[sampled_steps], steps.entity[sampled_steps]


def refine_embeddings(initial: np.ndarray, occurrences: sparse.csr_array, entity: np.ndarray) -> np.ndarray:
    """Subspace iteration, in which a category's embedding becomes the mean of those of its contexts.

    A context is the entity's other categories up to the same step. With later ones, an embedding would reveal what
    follows it, which may be a label.

    Args:
        initial: Random embeddings of one column.
        occurrences: Of shape (step, category of that column).
    """
    first_steps = np.searchsorted(entity, entity)

    def accumulate_steps(values: np.ndarray) -> np.ndarray:
        totals = np.vstack([np.zeros_like(values[:1]), values.cumsum(0, dtype=np.float64)])
        return totals[1:] - totals[first_steps]

    context_weights = 1 / accumulate_steps(occurrences.sum(1)[:, None]).clip(1)
    own_weights = occurrences.T @ context_weights
    counts = occurrences.sum(0)[:, None]
    frequencies = counts / max(counts.sum(), 1)
    embeddings = initial.astype(np.float64)
    for _ in range(ITERATION_COUNT):
        embeddings -= np.sum(frequencies * embeddings, 0)
        variances, directions = np.linalg.eigh(embeddings.T @ (frequencies * embeddings))
        embeddings = embeddings @ directions / np.sqrt(variances.clip(1e-12))
        contexts = context_weights * accumulate_steps(occurrences @ embeddings)
        embeddings = (occurrences.T @ contexts - own_weights * embeddings) / (counts + PRIOR_COUNT)
    scale = np.sqrt(np.sum(frequencies * embeddings**2) / embeddings.shape[1])
    return EMBEDDING_SCALE * embeddings / scale if scale > 1e-6 else initial
