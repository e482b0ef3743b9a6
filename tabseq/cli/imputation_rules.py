"""Reads the options of `tabseq impute` that give a column's rule."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tabseq.cli.assignments import parse_assignments
from tabseq.cli.command_options import ImputeOptions
from tabseq.cli.models import parse_setting_value
from tabseq.errors import InputError
from tabseq.io.names import match_name
from tabseq.preprocess.imputation_rules import Bounds, ImputationRule, Rules


def parse_rules(options: ImputeOptions, saved_rules: Rules | None = None) -> Rules | None:
    """`saved_rules`, with the fields that the options give replaced."""
    arguments: dict[str, dict[str, Any]] = defaultdict(dict)
    parsers: dict[str, Callable] = {"bounds": _parse_bounds, "max_gap": str, "fill_value": _parse_fill_value}
    for field, parse_value in parsers.items():
        for column, text in parse_assignments(field, getattr(options, field)).items():
            arguments[column][field] = parse_value(text)
    for column in options.require_observation or []:
        arguments[column]["require_observation"] = True
    rules = dict(saved_rules or {})
    for column, fields in arguments.items():
        name = match_name(column, rules) or column
        rules[name] = replace(rules.get(name, ImputationRule()), **fields)
    return rules or None


def _parse_bounds(text: str) -> Bounds:
    try:
        lower, upper = (float(bound) if bound.strip() else None for bound in text.split(","))
    except ValueError:
        raise InputError(f"--bounds takes COLUMN=LOWER,UPPER with numbers, such as x=3,15, not {text!r}.") from None
    return lower, upper


def _parse_fill_value(text: str) -> float | str:
    """A number or a boolean if it is spelled as in JSON, so that a category such as 007 stays text."""
    value = parse_setting_value(text)
    return value if isinstance(value, int | float) else text
