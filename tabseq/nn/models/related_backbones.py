"""The backbones with which a supervised network reads the histories after the first."""

from dataclasses import dataclass, replace
from typing import Any, Self

from tabseq.nn.backbone import BackboneConfig
from tabseq.nn.input_sizes import InputSizes
from tabseq.settings import Network

WIDTH_DIVISOR = 2


def create_related_network(network: Network) -> Network:
    """A narrower stack of the cells of the first history's `network`. Only its last state is read."""
    return replace(
        network,
        units=max(network.units // WIDTH_DIVISOR, 1),
        embedding=max(network.embedding // WIDTH_DIVISOR, 1),
        cell=Network().cell if network.cell == "conv-gru" else network.cell,
        readout="last",
        bidirectional=False,
    )


@dataclass(frozen=True)
class BackboneSpec:
    inputs: InputSizes
    network: Network
    config: BackboneConfig

    @classmethod
    def from_first_network(cls, inputs: InputSizes, network: Network) -> Self:
        return cls(inputs, create_related_network(network), BackboneConfig())


# For each related history, its own backbone, or the index of the earlier history whose backbone it shares.
type RelatedSpec = BackboneSpec | int


def related_to_spec(related: RelatedSpec) -> dict[str, Any]:
    if isinstance(related, int):
        return {"like_history": related, "inputs": None, "network": None, "backbone": None}
    return {
        "like_history": None,
        "inputs": related.inputs.to_spec(),
        "network": related.network.to_spec(),
        "backbone": related.config.to_spec(),
    }


def related_from_spec(spec: dict[str, Any]) -> RelatedSpec:
    if spec["like_history"] is not None:
        return int(spec["like_history"])
    inputs = InputSizes.from_spec(spec["inputs"])
    return BackboneSpec(inputs, Network.from_spec(spec["network"]), BackboneConfig.from_spec(spec["backbone"]))
