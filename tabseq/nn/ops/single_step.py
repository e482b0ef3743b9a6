"""The operations of `reference` for exactly one step of each history, as an ONNX graph needs. `offsets` is unused."""

from torch import Tensor

from tabseq.nn.ops.reference import StepFunction, advance_gru_d, apply_linear, fill_missing_values

__all__ = ["apply_linear", "decay_inputs", "scan_cell", "scan_decayed_sum", "scan_gru_d", "scan_max", "sum_bags"]


def scan_cell(advance_state: StepFunction, inputs: Tensor, gaps: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
    return advance_state(inputs, gaps, state)


def scan_gru_d(
    inputs: Tensor,
    gaps: Tensor,
    offsets: Tensor,
    state: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor,
    decay_rate: Tensor,
) -> Tensor:
    return advance_gru_d(apply_linear(inputs, input_weight, bias), gaps, state, recurrent_weight, decay_rate)


def decay_inputs(
    values: Tensor, gaps: Tensor, offsets: Tensor, initial_value: Tensor, initial_age: Tensor, decay_rate: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return fill_missing_values(values, initial_value, initial_age + gaps[:, None], decay_rate)


def sum_bags(table: Tensor, bags: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
    """Here `bags` is unused. `codes` and `weights` are (step, column, entry), padded with weights of zero."""
    return (table[codes] * weights[..., None]).sum(2)


def scan_decayed_sum(inputs: Tensor, offsets: Tensor, state: Tensor, decay: float) -> Tensor:
    return decay * state + inputs


def scan_max(inputs: Tensor, offsets: Tensor, state: Tensor) -> Tensor:
    return inputs.maximum(state)
