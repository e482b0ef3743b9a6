"""A user's rules for filling columns, and their validation against a log."""

import datetime as dt
import math
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np

from tabseq.errors import InputError
from tabseq.io.columns import Column
from tabseq.io.durations import Duration, convert_duration, parse_duration
from tabseq.io.names import MAX_LISTED_NAMES, match_name
from tabseq.io.types import Role, TimeType
from tabseq.persistence.spec import Spec

type Bounds = tuple[float | None, float | None]


@dataclass(frozen=True, kw_only=True)
class ImputationRule:
    """How a `SequenceImputer` fills one column, or one variable of a long log. Observed values are never changed.

    Args:
        bounds: The minimum and the maximum of filled values and their intervals. None keeps that side's default.
        max_gap: Leave a cell null if the entity's nearest observation of the column is further away than this.
        fill_value: Fill with this constant instead of a prediction.
        require_observation: Leave a cell null if the entity has no observation of the column.
    """

    bounds: Bounds | None = None
    max_gap: Duration | None = None
    fill_value: float | str | None = None
    require_observation: bool = False

    def __post_init__(self) -> None:
        # Plain Python values can be saved, and are equal after loading.
        object.__setattr__(self, "bounds", _convert_bounds(self.bounds))
        object.__setattr__(self, "fill_value", _convert_scalar(self.fill_value))
        _check_max_gap(self.max_gap)
        _check_fill_value(self.fill_value, self.bounds)
        if not isinstance(self.require_observation, bool | np.bool_):
            raise InputError(f"ImputationRule(require_observation={self.require_observation!r}) must be True or False.")

    def to_spec(self) -> Spec:
        """The fields are public, so they are also the spec's."""
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(**spec)


type Rules = Mapping[str, ImputationRule]


def _convert_scalar(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return value.item() if isinstance(value, np.generic) and value.dtype.kind in "biufU" else value


def _convert_bounds(bounds: object) -> Bounds | None:
    if bounds is None:
        return None
    pair = list(map(_convert_scalar, bounds)) if isinstance(bounds, tuple | list | np.ndarray) else []
    match pair:
        case [int() | float() | None as lower, int() | float() | None as upper]:
            minimum = -math.inf if lower is None else lower
            maximum = math.inf if upper is None else upper
            if minimum <= maximum and minimum < math.inf and maximum > -math.inf:
                return lower, upper
    raise InputError(
        f"ImputationRule(bounds={bounds!r}) must be a pair (lower, upper) of numbers or None, with lower <= upper."
    )


def _check_max_gap(max_gap: Duration | None) -> None:
    if max_gap is not None:
        is_number = isinstance(parse_duration(max_gap, "max_gap"), numbers.Real) and not isinstance(max_gap, bool)
        convert_duration(max_gap, TimeType.NUMBER if is_number else None, "max_gap")


def _check_fill_value(fill_value: object, bounds: Bounds | None) -> None:
    if fill_value is None or isinstance(fill_value, str):
        return
    if not isinstance(fill_value, int | float) or not math.isfinite(fill_value):
        advice = " Give a duration in seconds." if isinstance(fill_value, dt.timedelta | np.timedelta64) else ""
        raise InputError(f"ImputationRule(fill_value={fill_value!r}) must be a finite number or a category.{advice}")
    lower, upper = bounds or (None, None)
    if (lower is not None and fill_value < lower) or (upper is not None and fill_value > upper):
        raise InputError(f"ImputationRule(fill_value={fill_value!r}) is outside bounds={bounds!r}.")


def resolve_rules(rules: Rules | None, columns: list[Column], time_type: TimeType) -> dict[str, ImputationRule]:
    """`rules` by the name of one of `columns`, with each `max_gap` as a number in the log's time unit."""
    if rules is None:
        return {}
    if not isinstance(rules, Mapping):
        raise InputError(f"rules={rules!r} must be a dict from a column's name to an ImputationRule.")
    roles = {column.name: column.role for column in columns}
    resolved_rules = {}
    for key, rule in rules.items():
        label = f"rules[{key!r}]"
        if not isinstance(rule, ImputationRule):
            raise InputError(f"{label} is {rule!r}, but must be an ImputationRule.")
        name = match_name(str(key), roles)
        if name is None:
            listed_names = ", ".join(map(repr, list(roles)[:MAX_LISTED_NAMES]))
            ellipsis = ", …" if len(roles) > MAX_LISTED_NAMES else ""
            raise InputError(f"{label} names no column or variable that the imputer fills: {listed_names}{ellipsis}.")
        if name in resolved_rules:
            raise InputError(f"{label} is a second rule for {name!r}. Combine them in one ImputationRule.")
        _check_role(rule, roles[name], label)
        if rule.max_gap is not None:
            rule = replace(rule, max_gap=convert_duration(rule.max_gap, time_type, f"{label}.max_gap"))
        resolved_rules[name] = rule
    return resolved_rules


def _check_role(rule: ImputationRule, role: Role, label: str) -> None:
    if role == Role.CATEGORY and rule.bounds is not None:
        raise InputError(f"{label} has bounds={rule.bounds!r}, but the column is categorical.")
    if role == Role.NUMBER and isinstance(rule.fill_value, str):
        raise InputError(f"{label} has fill_value={rule.fill_value!r}, but the column holds numbers.")


def rules_to_spec(rules: Rules | None) -> list[Spec] | None:
    """JSON would convert keys that are numbers to text."""
    return None if rules is None else [{"column": key, "rule": rule.to_spec()} for key, rule in rules.items()]


def rules_from_spec(spec: list[Spec] | None) -> Rules | None:
    return None if spec is None else {item["column"]: ImputationRule.from_spec(item["rule"]) for item in spec}
