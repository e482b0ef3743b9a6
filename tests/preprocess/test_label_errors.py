"""Invalid labels get a message that names the cause."""

import numpy as np
import pytest

import tabseq
from invalid_inputs import Y, fit_encoder

CASES = {
    r"y has 199 values, but X has 200 rows": lambda: fit_encoder(y=Y[1:]),
    r"y is null or infinite in 1 row": lambda: fit_encoder(y=[*Y[1:], float("inf")]),
    r"y holds both 'Yes' and 'yes'": lambda: fit_encoder(y=["Yes", *np.where(Y[1:], "yes", "no")]),
    r"one class only, 1": lambda: fit_encoder(y=np.ones(200, int)),
}


@pytest.mark.parametrize("message", CASES)
def test_error_names_cause(message):
    with pytest.raises(tabseq.InputError, match=message):
        CASES[message]()
