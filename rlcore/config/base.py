"""What every section of the schema shares."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
)


class Section(BaseModel):
    """A table of a config. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("This setting is not a switch. Give it a value instead of true or false.")
        return value


def setting(
    default: Any, title: str, description: str, *, basic: bool = False, long: bool = False, **limits: Any
) -> Any:
    """A field with the label and help that the form and the reference show.

    The form shows `basic` settings at once and the rest on request. `long` text may have several lines.
    """
    shown: dict[str, Any] = {"basic": basic, "long": long}
    return Field(default, title=title, description=description, json_schema_extra=shown, **limits)


def _ordered(span: tuple[int, int]) -> tuple[int, int]:
    if span[0] > span[1]:
        raise ValueError(f"The range runs backwards. Write it as [{span[1]}, {span[0]}].")
    return span


Span = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_ordered)]
