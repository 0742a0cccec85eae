"""Asks a child process for a config's first prompts, which also proves its model and files readable."""

import hashlib
import json
import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.cache import cache

from rlcore.config import RunConfig, to_data
from rlcore.errors import UserError

_TIMEOUT_SECONDS = 45
_CACHE_SECONDS = 300
logger = logging.getLogger(__name__)


def first_prompts(config: RunConfig) -> dict[str, Any] | None:
    """None when there is no telling, as with a slow network. The run itself then finds out."""
    key = _cache_key(config)
    if cached := cache.get(key):
        return cached
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "rlcore.preview"],
            input=json.dumps(to_data(config)).encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        logger.warning(
            "The prompt preview failed: %s\n%s", error, (error.stderr or b"").decode(errors="replace")
        )
        return None
    result = json.loads(child.stdout)
    if "error" in result:
        raise UserError(result["error"], result["key"])
    cache.set(key, result, _CACHE_SECONDS)
    return result


def _cache_key(config: RunConfig) -> str:
    parts: list[object] = [config.model, config.tasks, config.seed, config.eval]
    parts += [config.sampling.max_tokens, config.sampling.max_prompt_tokens]
    for path in [config.model.name, *(task.source for task in config.tasks)]:
        with suppress(OSError, ValueError):
            parts.append(Path(path).stat().st_mtime_ns)
    return hashlib.sha256(repr(parts).encode()).hexdigest()
