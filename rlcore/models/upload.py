"""Gathers what of a model may be published, and uploads it to the Hugging Face hub in one commit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError, OfflineModeIsEnabled, RepositoryNotFoundError
from huggingface_hub.utils import get_token, validate_repo_id

from rlcore.errors import UserError
from rlcore.models.adapters import ADAPTER_CONFIG, is_adapter
from rlcore.models.ancestry import portable_adapter
from rlcore.models.hub import HUB_ERRORS, TIMEOUT_SECONDS, cause_of, model_files
from rlcore.models.provenance import STAMP

# A folder's other JSON files may be anything that someone has put there, such as answers.
_JSON_OF_A_MODEL = (
    *("config.json", "*_config.json", "*.index.json", "tokenizer.json", "vocab.json", "tekken.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json", STAMP),
)
# Left over from an earlier model, these would be loaded with the new one, or in its place.
_OF_A_MODEL = (
    *_JSON_OF_A_MODEL,
    *("model*.safetensors", "pytorch_model*.bin", "adapter_model.*"),
    *("chat_template.jinja", "tokenizer.model", "merges.txt", "vocab.txt"),
)
_SIGN_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write"


@dataclass(frozen=True)
class Repository:
    """A model repository that exists."""

    is_private: bool
    commit: str | None
    files: frozenset[str]

    def stale(self, new_files: list[str]) -> list[str]:
        """Those of its files that are an earlier model's, and that the new ones do not replace."""
        others = (name for name in sorted(self.files - set(new_files)) if "/" not in name)
        return [name for name in others if any(fnmatch(name, pattern) for pattern in _OF_A_MODEL)]


def check_name(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError:
        repo = ""
    if "/" not in repo:
        raise UserError(
            "Name the repository as owner/name, in letters, digits, dots, dashes and underscores."
        )


def gather(folder: Path, out: Path) -> None:
    """Makes the folder `out`, of links to the model's files, and copies of its settings without paths."""
    for path in model_files(folder):
        if path.suffix == ".json" and not any(fnmatch(path.name, pattern) for pattern in _JSON_OF_A_MODEL):
            continue
        (copy := out / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        if not path.name.endswith("config.json"):
            copy.symlink_to(path.resolve())
            continue
        names_base = path.name == ADAPTER_CONFIG and is_adapter(folder)
        settings = portable_adapter(folder) if names_base else json.loads(path.read_bytes())
        copy.write_text(json.dumps(_without_paths(settings), indent=2) + "\n", encoding="utf-8")


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def look_up(repo: str) -> Repository | None:
    """None if there is no such repository yet."""
    if not get_token():
        raise UserError(f"You are not signed in to the Hugging Face hub. {_SIGN_IN}.")
    with _explained(repo):
        try:
            info = HfApi().model_info(repo, timeout=TIMEOUT_SECONDS)
        except RepositoryNotFoundError as error:
            if cause_of(error)[1] == 401:  # with a good token, it would be 404
                raise
            return None
    return Repository(bool(info.private), info.sha, frozenset(file.rfilename for file in info.siblings or []))


def upload(folder: Path, repo: str, seen: Repository | None, public: bool, message: str) -> str:
    """Returns the repository's address. `seen` is the repository as the user agreed to change it."""
    api, files = HfApi(), files_in(folder)
    with _explained(repo):
        if not seen:
            api.create_repo(repo, private=not public)  # which fails if someone has made it since
        elif look_up(repo) != seen:
            raise UserError(f"{repo} has changed since its files were listed. Run the command again.")
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, folder / name) for name in files),
            *(CommitOperationDelete(name) for name in (seen.stale(files) if seen else ())),
        ]
        api.create_commit(
            repo, operations, commit_message=message, parent_commit=seen.commit if seen else None
        )
    return f"{api.endpoint}/{repo}"


def _without_paths(value: Any) -> Any:
    """transformers notes where it read a model or a vocabulary from, and needs neither to load it again."""
    if not isinstance(value, dict):
        return value
    return {
        key: _without_paths(item)
        for key, item in value.items()
        if not (key.endswith(("_path", "_file", "_dir")) and isinstance(item, str) and item.startswith("/"))
    }


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except OfflineModeIsEnabled:
        raise UserError("HF_HUB_OFFLINE is set. Unset it to reach the hub.") from None
    except HUB_ERRORS as error:
        if not (status := cause_of(error)[1]):
            message = (
                "The Hugging Face hub cannot be reached. Check the connection, and run the command again."
            )
        elif status in (401, 403):
            message = f"The hub does not let you write to {repo} (HTTP {status}). {_SIGN_IN} there."
        elif status in (409, 412):
            message = f"{repo} has changed since its files were listed. Run the command again."
        else:
            said = getattr(error, "server_message", None) or "no reason given"
            message = f"The hub answered HTTP {status} for {repo}: {said}. Run the command again later."
        raise UserError(message) from None
    except (RuntimeError, OSError):  # Xet has no kind of its own, and its message may hold a signed address
        raise UserError(
            f"The upload to {repo} broke off, and nothing was committed. Run the command again. If it keeps "
            "failing, as behind some proxies, set HF_HUB_DISABLE_XET=1."
        ) from None
