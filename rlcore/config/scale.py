"""The tables that fit a run to its hardware: `[lora]`, `[engine]` and `[hardware]`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rlcore.config.base import Section, setting
from rlcore.errors import UserError


class LoraConfig(Section):
    rank: int = setting(
        0,
        "LoRA rank",
        "Train a small adapter of this rank, not every weight; 0 trains them all. It takes far less memory, "
        "and wants about ten times the learning rate.",
        ge=0,
        le=512,
    )
    alpha: float | None = setting(
        None, "LoRA alpha", "The adapter's output is scaled by alpha over rank. 32 when empty.", gt=0
    )
    targets: tuple[Annotated[str, Field(min_length=1)], ...] = setting(
        (),
        "LoRA targets",
        'The linear layers to adapt, as in ["q_proj", "v_proj"]. When empty, all but the output layer.',
    )


class EngineConfig(Section):
    kind: Literal["auto", "native", "vllm"] = setting(
        "auto",
        "Engine",
        "What samples the completions. Auto takes vLLM when it is installed and the run has a GPU, "
        "otherwise the native engine.",
    )
    mode: Literal["colocated", "server"] = setting(
        "colocated",
        "vLLM mode",
        "Colocated shares the trainer's GPUs. Server leases a vLLM server that the administrator has set up.",
    )
    memory_fraction: float | None = setting(
        None,
        "vLLM memory",
        "The share of each GPU that colocated vLLM takes while it samples. From the free memory when empty.",
        gt=0,
        lt=1,
    )

    @model_validator(mode="after")
    def _server_is_vllm(self) -> Self:
        if self.kind == "native" and self.mode == "server":
            raise UserError(
                "The native engine has no server. Set engine.kind to vllm, or this to colocated.",
                "engine.mode",
            )
        return self


class HardwareConfig(Section):
    gpus: int | None = setting(
        None,
        "GPUs",
        "How many the run gets to itself, on one machine. With several, the model is sharded over them. "
        "When empty, one if the machine has any.",
        ge=1,
        le=64,
    )
    cpu_processes: int = setting(
        1,
        "CPU processes",
        "Shard the model over this many processes on the CPU. It is no faster: it tries out, with no GPU, "
        "the path that several GPUs take.",
        ge=1,
        le=16,
    )

    @property
    def ranks(self) -> int:
        return self.gpus or self.cpu_processes
