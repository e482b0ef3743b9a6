"""Window features as data: which statistic of which column, over which window."""

from dataclasses import asdict, dataclass
from typing import Self

from tabseq.features.window_kernels import MOMENT_STATISTICS
from tabseq.io.columns import Column
from tabseq.io.log_view import EVENT_TIME
from tabseq.io.types import Role
from tabseq.persistence.spec import Spec

COUNT = "count"
DISTINCT = "distinct"
COUNTING_STATISTICS = (COUNT, DISTINCT)  # these apply to categories too, and are never null
STATISTICS = (COUNT, *MOMENT_STATISTICS, DISTINCT)

EVENT_TIME_COLUMN = Column("", EVENT_TIME, Role.NUMBER, is_raw=True)  # the first of a history's columns


@dataclass(frozen=True)
class WindowFeature:
    name: str
    log: str  # empty for a single log
    statistic: str  # one of `STATISTICS`
    column: str | None  # None to count events
    window: float  # in the log's unit of time
    filter_column: str | None = None  # if given, only the events that have `filter_value` in it are read
    filter_value: str | float | None = None

    def to_spec(self) -> Spec:
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(**spec)
