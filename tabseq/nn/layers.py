"""Feed-forward layers."""

from torch import Tensor, nn

from tabseq.nn.initialization import draw_uniform, make_constant
from tabseq.nn.noise import Noise, apply_dropout
from tabseq.nn.ops.dispatch import select_ops


class Linear(nn.Module):
    """`nn.Linear` on tabseq's matrix product, which is faster at these shapes. The weight is (input, output)."""

    def __init__(self, input_width: int, output_width: int, zero_init: bool = False) -> None:
        super().__init__()
        if zero_init:
            self.weight = nn.Parameter(make_constant(input_width, output_width, value=0))
        else:
            self.weight = draw_uniform(input_width, output_width, fan_in=input_width)
        self.bias = nn.Parameter(make_constant(output_width, value=0))

    def forward(self, inputs: Tensor) -> Tensor:
        return select_ops(inputs).apply_linear(inputs, self.weight, self.bias)


class ResidualMLP(nn.Module):
    """Two ReLU layers, with a skip connection around the second."""

    def __init__(self, input_width: int, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.input_layer = Linear(input_width, width)
        self.residual_layer = Linear(width, width)
        self.dropout = dropout

    def forward(self, inputs: Tensor, noise: Noise | None = None) -> Tensor:
        hidden = apply_dropout(self.input_layer(inputs).relu(), self.dropout, noise)
        return hidden + self.residual_layer(hidden).relu()


class MLPHead(nn.Module):
    """A `ResidualMLP` and an output layer whose weights start at zero."""

    def __init__(self, input_width: int, hidden_width: int, output_width: int, dropout: float = 0) -> None:
        super().__init__()
        self.mlp = ResidualMLP(input_width, hidden_width, dropout)
        self.output_layer = Linear(hidden_width, output_width, zero_init=True)

    def forward(self, inputs: Tensor, noise: Noise | None = None) -> Tensor:
        return self.output_layer(self.mlp(inputs, noise))
