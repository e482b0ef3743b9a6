"""What tabseq raises and warns about."""

import warnings


class InputError(ValueError):
    """The data, an argument or a model file can't be used. The message names the cause and the remedy."""


class TabseqWarning(UserWarning):
    """The call succeeded, but something about the data should be checked."""


class SparseLogWarning(TabseqWarning):
    """The log has far fewer events before the cutoffs than it had in training, so it may be stale or incomplete."""


def emit_warning(message: str, category: type[TabseqWarning] = TabseqWarning) -> None:
    warnings.warn(message, category, stacklevel=2)
