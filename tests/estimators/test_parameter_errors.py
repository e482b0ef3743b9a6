"""An invalid parameter gets a message that names it and its value."""

import pytest

import tabseq
from invalid_inputs import fit_encoder
from synthetic_logs import create_model

CASES = {
    r"Network\(units=0\)": lambda: tabseq.Network(units=0),
    r"no setting 'unit'": lambda: create_model("SequenceEncoder", None).set_params(network__unit=3),
    r"device='tpu'": lambda: fit_encoder(device="tpu"),
}


@pytest.mark.parametrize("message", CASES)
def test_error_names_cause(message):
    with pytest.raises(tabseq.InputError, match=message):
        CASES[message]()
