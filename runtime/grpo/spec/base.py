"""What every part of the spec shares."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator
from pydantic.alias_generators import to_camel


class SpecError(Exception):
    """Input that cannot be used. Each line of the message starts with a field's path or a file's name."""


def is_within(path: str, fields: Iterable[str]) -> bool:
    """Whether a path such as `training.lora.rank` is one of the fields, or a part of one."""
    return any(path == field or path.startswith((f"{field}.", f"{field}[")) for field in fields)


class Section(BaseModel):
    """A mapping in a `GRPORun`: camelCase in the file, no unknown fields, documented by docstrings."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        allow_inf_nan=False,
        extra="forbid",
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _a_boolean_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads yes, no, on and off as booleans, which Pydantic would take for 1 and 0.
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("must not be true or false")
        return value
