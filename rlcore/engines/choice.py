"""Which engine a run takes, and why. Deciding needs no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from rlcore.config import RunConfig
from rlcore.engines.base import Engine
from rlcore.engines.vllm.obstacles import obstacle_to_vllm
from rlcore.engines.vllm.settings import read_settings
from rlcore.errors import UserError
from rlcore.models.qlora import NO_VLLM

if TYPE_CHECKING:
    from rlcore.engines.vllm.setup import VllmSetup

_HOTTEST = 2


@dataclass(frozen=True)
class Choice:
    name: Literal["native", "vllm", "vllm-server"]
    because: str


def choose_engine(config: RunConfig, on_gpu: bool, bfloat16: bool = True) -> Choice:
    """The engine for a run, given whether it is on an NVIDIA GPU and computes in bfloat16 there."""
    if config.model.quantize == "nf4":
        if config.engine.demands_vllm:
            raise UserError(f"{NO_VLLM} Set this to auto, and engine.mode to colocated.", "engine.kind")
        return Choice("native", "The model is in NF4, and the native engine samples from those very weights.")
    temperatures = [config.sampling.temperature, config.temperature_of(config.eval)]
    temperatures += map(config.temperature_of, config.eval.sets)
    too_hot = max(temperatures) > _HOTTEST
    if too_hot and config.engine.demands_vllm:
        raise UserError(
            f"vLLM takes no temperature above {_HOTTEST}. Lower it from {max(temperatures):g}, or use "
            "the native engine.",
            "engine.kind",
        )
    if config.engine.mode == "server":
        read_settings()
        return Choice("vllm-server", "The run asks for a vLLM server.")
    if config.engine.kind == "native":
        return Choice("native", "The run asks for the native engine.")
    installed = find_spec("vllm") is not None
    if config.engine.kind == "vllm":
        if not installed:
            raise UserError(
                "vLLM is not installed. Run scripts/setup --vllm in the checkout, or pip install vllm where "
                "Rollscope is installed; it needs Linux and an NVIDIA GPU. Or set this to native.",
                "engine.kind",
            )
        if on_gpu and (obstacle := obstacle_to_vllm()):
            raise UserError(f"{obstacle} Or set this to native.", "engine.kind")
        return Choice("vllm", "The run asks for vLLM.")
    if not on_gpu or config.device in ("cpu", "mps"):
        return Choice("native", "The run has no NVIDIA GPU.")
    if not installed:
        return Choice("native", "vLLM is not installed.")
    if not bfloat16 or config.model.dtype == "float32":
        return Choice("native", "The run computes in float32, which vLLM's fast kernels do not take.")
    if too_hot:
        return Choice("native", f"vLLM takes no temperature above {_HOTTEST}.")
    if obstacle := obstacle_to_vllm():
        return Choice("native", obstacle)
    return Choice("vllm", "vLLM is installed and the run has a GPU.")


def open_vllm(choice: Choice, setup: "VllmSetup") -> Engine:
    """Start colocated vLLM, or lease a server. With several ranks, every one of them calls this."""
    if choice.name == "vllm-server":
        from rlcore.engines.vllm.server import open_server

        return open_server(setup)
    from rlcore.engines.vllm.colocated import ColocatedEngine

    return ColocatedEngine(setup)
