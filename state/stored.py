"""The base of every JSON value that Wakeful stores."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


def key(name: str) -> Any:
    """Give a field its key in the stored JSON, so that the field can be renamed without changing the format."""
    return Field(validation_alias=name, serialization_alias=name)


class Stored(BaseModel):
    """A JSON object in the database. Code builds it by field names; the database holds the names given by `key`.

    A key that is left out takes the field's default, so a default may never change.
    `tests/stored_format/test_keys.py` pins every key and every default.
    """

    model_config = ConfigDict(defer_build=True, validate_by_name=True, validate_by_alias=False, serialize_by_alias=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.model_validate_json(text, by_alias=True, by_name=False)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)
