"""Keeps the paths in a config from a form or the API inside the folders that its sender may read.

Its code and its servers must be ones that the operator has installed or configured.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from django.conf import settings
from huggingface_hub import constants as hub

from rlcore.config import RunConfig, servers, to_data
from rlcore.config.episodes import SERVER, is_server
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_POLICY
from rlcore.config.sources import BUILT_IN, full_model_name, short_name
from rlcore.errors import ConfigError, UserError
from rlcore.kinds.stages import has_start, key_in_whole, start_of
from rlcore.models.ancestry import base_of
from rlcore.plugins import is_object, is_python
from rlcore.system import folders
from rlcore.system.folders import is_inside, real
from rlcore.system.home import SERVERS
from webapp.accounts.access import allows
from webapp.runs.models import Run

_MODEL = re.compile(r"(model|teacher)\.name|.+\.reward_model|.+\.verifiers\.\d+\.model")
_SOURCE = re.compile(r".+\.source")
_VERIFIER = re.compile(r".+\.verifier|.+\.verifiers\.\d+\.name")
_NO_CODE = (
    "The dashboard runs Python only from its plugins folder or an installed package. "
    "Put the file in the plugins folder of ROLLSCOPE_HOME, and choose the function here."
)
_NO_ADDRESS = (
    "The dashboard connects only to servers that its operator has configured. "
    "Describe this one in servers.toml in ROLLSCOPE_HOME, and choose it here as server:NAME."
)


def confine(config: RunConfig, user: Any) -> None:
    """Raises a ConfigError, with an error for each key at fault. Call it before anything opens the paths."""
    _check(flatten(to_data(config)), user, episode_refusals(config))
    if has_start(config):
        start = start_of(config)
        try:
            confine(start, user)
        except ConfigError as refused:
            raise ConfigError(
                [UserError(e.message, key_in_whole(config, e.key)) for e in refused.errors]
            ) from None


def episode_refusals(config: RunConfig) -> list[UserError]:
    """For each tool, environment or agent that is named by a file, an address or an unknown server."""
    reasons: dict[str, list[str]] = {}
    for place, source in config.sources.items():
        for part, name in source.episode_parts.items():
            setting = part.partition(".")[0]
            if why := _refuse_episode_part(setting, name):
                reasons.setdefault(f"{place}.{setting}", []).append(why)
    return [UserError(" ".join(dict.fromkeys(each)), key) for key, each in reasons.items()]


def _refuse_episode_part(setting: str, name: str) -> str | None:
    if name.startswith(SERVER):
        try:
            servers.configured(name, "mcp" if setting == "tools" else "openenv")
        except UserError as error:
            return error.message
        return None
    if is_server(name):
        return _NO_ADDRESS
    return refuse_code(name, setting.removesuffix("s")) if is_python(name) else None


def confine_verifiers(config: RunConfig, recorded: RunConfig, user: Any) -> None:
    """For a rescore. It may keep the names that the run has, since it runs no Python but plugins."""
    own = {value for key, value in flatten(to_data(recorded)).items() if _is_grading(key)}
    _check({k: v for k, v in flatten(to_data(config)).items() if _is_grading(k) and v not in own}, user)


def _is_grading(key: str) -> bool:
    return bool(_VERIFIER.fullmatch(key) or (_MODEL.fullmatch(key) and key not in NAMES_A_POLICY))


def confine_model(name: str, user: Any) -> None:
    """For a model that is named outside a config."""
    try:
        name = full_model_name(name)
    except ValueError as error:
        raise UserError(str(error)) from None
    if why := _refusal("model.name", name, _Reach(user)):
        raise UserError(why)


def confine_hub_ids(data: dict[str, Any], user: Any) -> None:
    """For a worker: what was a hub id to the dashboard may be a relative path where the worker started."""
    values = flatten(data).items()
    _check({k: v for k, v in values if isinstance(v, str) and v[:1] != "/" and not is_python(v)}, user)


def refuse_code(name: str, noun: str = "reward") -> str | None:
    """Why the dashboard does not run the Python function of that name, if it does not."""
    if is_object(name):
        return (
            f"The {noun} {short_name(name)} was given from Python, and a run stores no code. Save it in a "
            "file in the plugins folder of ROLLSCOPE_HOME, and choose that plugin in its place."
        )
    return None if name.startswith("plugin:") else _NO_CODE


def _check(values: dict[str, Any], user: Any, known: Sequence[UserError] = ()) -> None:
    reach = _Reach(user)
    errors = [UserError(why, key) for key, value in values.items() if (why := _refusal(key, value, reach))]
    if errors or known:
        raise ConfigError([*errors, *known])


def _refusal(key: str, value: Any, reach: "_Reach") -> str | None:
    if not isinstance(value, str):
        return None
    if is_python(value) and (_SOURCE.fullmatch(key) or _VERIFIER.fullmatch(key)):
        return refuse_code(value)
    if _MODEL.fullmatch(key):
        return reach.refuse_model(value) if _is_local(value) else None
    if _SOURCE.fullmatch(key) and value not in BUILT_IN and _is_local(value):
        return reach.refuse(real(value), is_folder=False)
    return None


def _is_local(name: str) -> bool:
    return "\0" not in name and (name.startswith(("/", ".")) or os.path.lexists(name))


class _Reach:
    """A refusal is the same whether or not the path exists."""

    def __init__(self, user: Any) -> None:
        self._is_administrator = allows(user, "administer")

    def refuse(self, path: Path, *, is_folder: bool) -> str | None:
        if _is_secret(path):
            return f"{path} holds the server's keys or state, and is never read. Name another path."
        if is_inside(path, self._folders) or is_inside(path, self._runs):
            return None
        how = folders.how_to_add(path if is_folder or path.name.startswith(".") else path.parent)
        return (
            f"{path} is outside the folders that the dashboard may read. "
            f"{'Put it in' if is_folder else 'Upload it under Datasets, or put it in'} "
            f"{settings.HOME / ('models' if is_folder else 'data')}, or "
            f"{'' if self._is_administrator else 'ask an administrator to '}{how}."
        )

    def refuse_model(self, name: str) -> str | None:
        folder = real(name)
        if why := self.refuse(folder, is_folder=True):
            return why
        for link in _links(folder):
            # A folder of links into the hub's cache is how the hub's own tools lay a model out.
            in_cache = is_inside(real(link), [real(hub.HF_HUB_CACHE)])
            if not in_cache and (why := self.refuse(real(link), is_folder=link.is_dir())):
                return f"{link} is a link. {why}"
        if is_inside(folder, self._runs):  # its base was allowed when the run was started or imported
            return None
        for base in filter(None, map(base_of, (folder, folder / "model"))):
            if _is_local(base) and (why := self.refuse(real(base), is_folder=True)):
                return f"The adapter needs its base model. {why}"
        return None

    @cached_property
    def _folders(self) -> list[Path]:
        if not self._is_administrator or folders.configured() or settings.PUBLIC_URL:
            return folders.shared()
        # A dashboard that nobody has set up for a team is one person's, who keeps files in the usual places.
        own: list[str | Path] = [os.path.expanduser("~"), tempfile.gettempdir(), "/tmp"]  # noqa: PTH111
        own += [hub.HF_HUB_CACHE, settings.HOME]
        with suppress(OSError):  # the folder that it started in has been deleted
            own.append(Path.cwd())
        return [*folders.shared(), *(folder for folder in map(real, own) if folder != folder.parent)]

    @cached_property
    def _runs(self) -> list[Path]:
        """A run's directory may be a link to another disk, or imported from anywhere."""
        imported = Run.existing().exclude(external_path="").values_list("external_path", flat=True)
        return [*map(real, (settings.HOME / "runs").glob("*")), *map(real, imported)]


def _links(folder: Path) -> Iterator[Path]:
    """Among what a model is loaded from. A reward model may be named by its run's directory."""
    for pattern in ("*", "model/*", "additional_chat_templates/*"):
        with suppress(OSError):
            yield from (path for path in folder.glob(pattern) if path.is_symlink() and path.name[0] != ".")


def _is_secret(path: Path) -> bool:
    home = settings.HOME
    files: list[str | Path] = [home / "secret-key", home / SERVERS, *home.glob("*.sqlite3*")]
    files += [hub.HF_TOKEN_PATH, hub.HF_STORED_TOKENS_PATH]
    if (database := settings.DATABASES["default"])["ENGINE"].endswith("sqlite3"):
        files += [f"{database['NAME']}{ending}" for ending in ("", "-wal", "-shm", "-journal")]
    for file in files:
        with suppress(OSError):
            if path == real(file) or path.samefile(file):  # also a hard link, or the name in other case
                return True
    return path.is_relative_to("/proc") or path.is_relative_to(real(home / "plugins"))
