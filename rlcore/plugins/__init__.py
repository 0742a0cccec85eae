"""Users' own rewards, tasks, tools, environments and agents. Their code runs only in child processes."""

from rlcore.plugins.analysis import keywords_taken, module_hashes, reset_keywords
from rlcore.plugins.names import Plugin, available, is_python, source_hash
from rlcore.plugins.objects import is_missing, is_object
from rlcore.plugins.rows import task_rows

__all__ = [
    "Plugin",
    "available",
    "is_missing",
    "is_object",
    "is_python",
    "keywords_taken",
    "module_hashes",
    "reset_keywords",
    "source_hash",
    "task_rows",
]
