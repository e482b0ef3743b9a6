"""A linear map from each step's other columns to each column."""

import torch
from torch import Tensor, nn

from tabseq.nn.initialization import draw_normal


class CrossColumnLinear(nn.Module):
    """It has a low rank, so its cost is linear in the number of columns. A column's own inputs are subtracted."""

    def __init__(self, column_count: int, input_count: int, output_count: int, rank: int, scale: float) -> None:
        super().__init__()
        self.input_weight = draw_normal(input_count, column_count, rank, scale=max(column_count, 1) ** -0.5)
        self.output_weight = draw_normal(output_count, column_count, rank, scale=scale * rank**-0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """From (input, column, step) to (output, column, step)."""
        factors = self.input_weight.flatten(0, 1).T @ inputs.flatten(0, 1)
        outputs = (self.output_weight.flatten(0, 1) @ factors).float().unflatten(0, self.output_weight.shape[:2])
        for input_weight, own_inputs in zip(self.input_weight, inputs, strict=True):
            own_weights = (self.output_weight * input_weight).sum(2, keepdim=True)
            outputs = torch.addcmul(outputs, own_weights, -own_inputs)
        return outputs
