"""Users' own Python as tools, environments and agents.

The trainer starts one host process for each task, which imports the user's files and then forks a process for
each episode. `provider` is the trainer's side, and every other module but `frames` runs only in those.
"""

from rlcore.envs.hosted.provider import Hosted

__all__ = ["Hosted"]
