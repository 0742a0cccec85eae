"""Prints the first prompts of a run as JSON, given its config as JSON on standard input.

The dashboard runs this as a child process. It uses the same tokenizer and code as training, and
keeps transformers out of the web process.
"""

import json
import sys
from contextlib import closing
from typing import Any

from rlcore.config import RunConfig, validate
from rlcore.errors import UserError
from rlcore.prompts import Prompter
from rlcore.tasks.mix import Mix, open_tasks
from rlcore.verifiers.math import MathVerifier


def preview(config: RunConfig) -> dict[str, Any]:
    from rlcore.models.hub import find_model
    from rlcore.models.metadata import load_metadata

    tasks = open_tasks(config)
    prompter = Prompter(config, *load_metadata(find_model(config.model.name, weights=False)))
    notices: list[str] = []
    with closing(MathVerifier()) as verifier:
        prompts = Mix(config, tasks, prompter, verifier, notices.append).first_prompts
    return {
        "prompts": [
            {"task": task, "text": p.text, "tokens": len(p.token_ids), "reference": p.problem.reference}
            for task, p in zip(config.task_labels, prompts, strict=True)
        ],
        "notices": notices,
        "chat_template": prompter.is_chat,
    }


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then starts four times faster
    replies, sys.stdout = sys.stdout, sys.stderr
    try:
        result = preview(validate(json.load(sys.stdin)))
    except UserError as error:
        result = {"error": error.message, "key": error.key}
    json.dump(result, replies)
