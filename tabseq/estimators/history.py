"""A history is all the events under one key. A model holds what it has learned about each in a list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tabseq.features.lag_spec import LagSpec
from tabseq.features.lags import LagRecurrence
from tabseq.persistence.spec import HasSpec, Spec, to_optional_spec
from tabseq.preprocess.schema import Schema
from tabseq.sequences.preprocessor import Preprocessor
from tabseq.sequences.watermarks import Watermarks


@dataclass(frozen=True)
class FittedHistory[NetworkType: HasSpec | None]:
    preprocessor: Preprocessor  # its logs name the key
    network: NetworkType  # the network that is trained without labels, or None
    lags: LagRecurrence | None = None
    watermarks: Watermarks | None = None  # kept by estimators that have `partial_fit`

    @property
    def schema(self) -> Schema:
        return self.preprocessor.schema

    def get_lags(self) -> LagRecurrence:
        """For the estimators that always have lag features."""
        assert self.lags is not None
        return self.lags

    def get_watermarks(self) -> Watermarks:
        """For the estimators that have `partial_fit`."""
        assert self.watermarks is not None
        return self.watermarks

    def to_spec(self) -> Spec:
        is_shared = self.preprocessor.like_history is not None
        return {
            "preprocessor": self.preprocessor.to_spec(),
            "network": None if is_shared else to_optional_spec(self.network),
            "lags": self.lags.spec.to_spec() if self.lags else None,
            "watermarks": None if is_shared else to_optional_spec(self.watermarks),
        }


def share_like_networks[NetworkType: HasSpec | None](
    preprocessors: Sequence[Preprocessor], distinct_histories: Mapping[int, FittedHistory[NetworkType]]
) -> list[FittedHistory[NetworkType]]:
    """A history for each of `preprocessors`. `distinct_histories` has those without a `like_history`, by index."""
    return [
        distinct_histories[index]
        if preprocessor.like_history is None
        else replace(distinct_histories[preprocessor.like_history], preprocessor=preprocessor)
        for index, preprocessor in enumerate(preprocessors)
    ]


def histories_from_specs[NetworkType: HasSpec | None](
    specs: list[Spec], read_network: Callable[[Spec], NetworkType]
) -> list[FittedHistory[NetworkType]]:
    """Like histories get the same network and watermarks, which only the first one's spec has."""
    histories: list[FittedHistory[NetworkType]] = []
    for spec in specs:
        preprocessor = Preprocessor.from_spec(spec["preprocessor"])
        lags = spec["lags"] and LagRecurrence(LagSpec.from_spec(spec["lags"]), preprocessor.schema)
        if preprocessor.like_history is None:
            watermarks = spec["watermarks"] and Watermarks.from_spec(spec["watermarks"])
            histories.append(FittedHistory(preprocessor, read_network(spec["network"]), lags, watermarks))
        else:
            histories.append(replace(histories[preprocessor.like_history], preprocessor=preprocessor, lags=lags))
    return histories
