"""The base class of the sizes and constants that are saved with a network."""

from dataclasses import dataclass, fields
from typing import Any, Self, get_origin


@dataclass(frozen=True)
class Config:
    """Each field's name is its key in the spec, so renaming a field changes the file format.

    Defaults apply to new networks only. A loaded network reads every field from its spec.
    """

    def to_spec(self) -> dict[str, Any]:
        return {field.name: _encode_field(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        return cls(**{field.name: _decode_field(spec[field.name], field.type) for field in fields(cls)})


def _encode_field(value: object) -> object:
    if isinstance(value, Config):
        return value.to_spec()
    return list(value) if isinstance(value, list | tuple) else value


def _decode_field(value: Any, field_type: object) -> object:
    if isinstance(field_type, type) and issubclass(field_type, Config):
        return field_type.from_spec(value)
    return tuple(value) if get_origin(field_type) is tuple else value
