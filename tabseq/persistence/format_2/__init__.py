"""Upgrades format 2, which stored objects by class name. This package is the only code that knows that format.

Format 2 left out the constants that its release recomputed on load. They are frozen here, as literals.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tabseq.persistence.format_2.models import upgrade_model
from tabseq.persistence.format_2.streams import upgrade_stream_state
from tabseq.persistence.spec import Spec

_TAGS = {"array": "$array", "series": "$column", "time": "$time", "text": "$text", "float": "$float"}


def is_format_2_stream_state(manifest: Spec) -> bool:
    return manifest["model"] == "StreamState"


def upgrade_format_2(manifest: Spec, readers: Mapping[str, Callable[[str], object]]) -> Spec:
    """The format 3 spec of a format 2 manifest. `readers` read the archive's other members, by format 3 tag."""
    objects: list[Spec] = []  # each comes after those that it refers to

    def decode_value(value: object) -> Any:
        if isinstance(value, list):
            return [decode_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag == "dict":
            return {key: decode_value(item) for key, item in content.items()}
        return objects[content] if tag == "object" else readers[_TAGS[tag]](content)

    for entry in manifest["objects"]:
        objects.append({"class": entry["class"], **decode_value(entry["parts"])})
    upgrade = upgrade_stream_state if is_format_2_stream_state(manifest) else upgrade_model
    return upgrade(objects[-1])
