"""Users' own problems: files, hub datasets, Python tasks and the library. Nothing here imports torch."""

from rlcore.datasets import library
from rlcore.datasets.demonstrations import offers_demonstrations
from rlcore.datasets.formats import read_rows
from rlcore.datasets.library import pinned
from rlcore.datasets.opening import open_dataset
from rlcore.datasets.pairs import offers_pairs
from rlcore.datasets.source import NeedsChoice, NeedsMapping, NotTaskData, Source
from rlcore.datasets.store import Dataset
from rlcore.datasets.summary import Summary

__all__ = [
    "Dataset",
    "NeedsChoice",
    "NeedsMapping",
    "NotTaskData",
    "Source",
    "Summary",
    "library",
    "offers_demonstrations",
    "offers_pairs",
    "open_dataset",
    "pinned",
    "read_rows",
]
