"""Reads what earlier releases stored in a run directory. No other module knows their formats."""

from collections.abc import Mapping
from typing import Any


def ending_code(end: Mapping[str, Any]) -> Any:
    """The code of an `end` event. Those without one had only a status and a sentence."""
    if "code" in end:
        return end["code"]
    if end["status"] != "failed":
        return "alert" if end["reason"] else {"stopped": "interrupted"}.get(end["status"], "finished")
    if end.get("micro_batch_tokens"):
        return "micro_batch"
    if end["reason"].startswith("One of the run's processes died"):
        return "lost_rank"
    return "crash" if end.get("traceback") else "user_error"
