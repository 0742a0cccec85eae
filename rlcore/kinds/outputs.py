"""What every kind of run leaves beside its steps: how it ran, its tokenizer and its final model."""

import platform
from importlib.metadata import packages_distributions, version
from typing import Any

import torch

from rlcore.config import RunConfig
from rlcore.kinds.card import CARD, model_card
from rlcore.rundir import RunDir, has_results
from rlcore.rundir.recorder import Recorder
from rlcore.system.disk import publish
from rlcore.training.holder import Holder
from rlcore.training.inputs import describe_model

_LIBRARIES = ("rollscope", "torch", "transformers", "tokenizers", "math-verify")


def how_it_runs(config: RunConfig, holder: Holder, vllm: bool = False) -> dict[str, Any]:
    descent, network = holder.descent, holder.descent.network
    libraries = [*_LIBRARIES, *["peft"] * bool(config.trains and config.lora.rank)]
    libraries += packages_distributions().get("vllm", []) if vllm else []
    facts = {
        "device": network.device.type,
        "gpu": torch.cuda.get_device_name(network.device) if network.device.type == "cuda" else None,
        "ranks": holder.world.size,
        "dtype": str(network.compute_dtype).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "prefix_tree": network.shares_prefixes,
        "parameters": network.model.num_parameters(),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in libraries}},
        "chat_template": bool(holder.tokenizer.chat_template),
        **describe_model(holder.folder),
    }
    learning = {
        "trained_parameters": sum(value.numel() for value in holder.weights.trained.values()),
        "micro_batch_tokens": descent.micro_batch_tokens,
        "gradient_checkpointing": descent.checkpoints_layers,
    }
    return facts | learning if config.trains else facts


def save_tokenizer(holder: Holder, run: RunDir, recorder: Recorder) -> None:
    """So that the run's token ids can be read wherever its directory is."""
    if not (run.tokenizer_path.exists() and has_results(run.path)):  # until then, the model may change
        draft = recorder.drafts / "tokenizer"
        holder.tokenizer.save_pretrained(draft)
        publish(draft, run.tokenizer_path)


def save_final_model(holder: Holder, run: RunDir, recorder: Recorder) -> None:
    recorder.progress("Saving the model")
    holder.save(run.model_path, recorder.drafts / "model")
    try:
        card = model_card(run, run.config.steps)
    except Exception as error:  # whatever is wrong with the record, the model is worth more than its card
        recorder.notice(f"The model is saved without its card, which could not be written: {error}")
        return
    (recorder.drafts / CARD).write_text(card, encoding="utf-8")
    publish(recorder.drafts / CARD, run.model_path / CARD)
