"""What several operations answer with."""

from typing import Literal

from pydantic import BaseModel, Field

from webapp.api.errors import STATUSES


class Progress(BaseModel):
    activity: str
    done: int | None
    total: int | None
    unit: str


class Finding(BaseModel):
    severity: Literal["error", "warning", "info"]
    code: str
    message: str
    fix: str
    key: str | None = Field(description="The setting at fault.")


class Error(BaseModel):
    code: str = Field(description=f"One of: {', '.join(STATUSES)}. Later releases may add to them.")
    message: str = Field(description="The cause.")
    fix: str
    findings: list[Finding] = Field(description="For a config, each of its faults.")


class Failure(BaseModel):
    error: Error
