"""Reads the repeatable options of the form `NAME=VALUE`."""

from tabseq.cli.option_groups import format_option
from tabseq.errors import InputError


def parse_assignments(
    option: str, assignments: list[str] | None, form: str = "COLUMN=VALUE", *, has_paths: bool = False
) -> dict[str, str]:
    """The value of each name.

    Args:
        form: What the option takes, for the error message.
        has_paths: Whether an extra equals sign belongs to the value, as in the path of a partition. Otherwise it
            belongs to the name, as in the label `<=50K`.
    """
    values = {}
    for assignment in assignments or []:
        name, _, value = assignment.partition("=") if has_paths else assignment.rpartition("=")
        if not name or not value:
            raise InputError(f"{format_option(option)} takes {form}, not {assignment!r}.")
        if name in values:
            raise InputError(f"{format_option(option)} is given twice for {name!r}. Remove one.")
        values[name] = value
    return values
