"""Finds a server that suits the run, and keeps other runs off it."""

import hashlib
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from rlcore.engines.vllm.client import Client, Refused
from rlcore.engines.vllm.sampling import LOGPROBS_MODE, context_needed, first_line
from rlcore.engines.vllm.settings import FOLDER, read_settings
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.errors import UserError
from rlcore.models.adapters import lora_room
from rlcore.models.ancestry import trained_from
from rlcore.models.commits import hub_origin
from rlcore.models.quantised import is_quantised

_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Server:
    """What a server says of itself."""

    instance: str  # new at each start, and the same under any address
    names: tuple[str, ...]  # that its model is served under
    source: str  # the hub id or folder that it was started with
    adapters: tuple[str, ...]
    dtype: str
    context: int
    logprobs_mode: str
    lora_rank: int  # the highest that it loads on request; 0 when it loads none

    def own_folder(self, base: Path) -> Path | None:
        """The folder of its model, if that is `base` or one that `base` was trained from.

        Such a model has the same shapes, and a run sends its own weights before it samples. A supervised
        start's model does not even exist when the server is started.
        """
        earlier = (folder for folder in trained_from(base) if not is_quantised(folder))
        return next(filter(self._holds, chain([base], earlier)), None)

    def _holds(self, folder: Path) -> bool:
        is_other_commit = hub_origin(folder) and hub_origin(self.source) not in (None, hub_origin(folder))
        return not is_other_commit and _identity(str(folder)) in map(_identity, (self.source, *self.names))


@dataclass(frozen=True)
class Lease:
    client: Client
    server: Server
    folder: Path  # for the weights on their way to it
    lock: BaseFileLock  # the system releases it when the process ends, however it does

    def release(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.lock.release()


def lease_server(setup: VllmSetup) -> Lease:
    """Lease a server that suits the run, waiting while all of them are taken."""
    settings = read_settings()
    clients = [Client(url, settings.key, number) for number, url in enumerate(settings.urls, 1)]
    told = False
    while True:
        objections = []
        for client in clients:
            try:
                server = describe(client)
                _require_fit(client.name, server, setup)
            except UserError as error:
                objections.append(error.message)
                continue
            if lease := _take(client, server, settings.folder):
                setup.notify(f"Sampling on {client.name}.")
                return lease
        if len(objections) == len(clients):
            raise UserError(" ".join(objections), "engine.mode")
        if not told:
            setup.notify("Every vLLM server for this model is leased to another run. Waiting for one.")
            told = True
        time.sleep(_RETRY_SECONDS)


def describe(client: Client) -> Server:
    try:
        cards = client.get("/v1/models")["data"]
        try:
            info = client.get("/server_info?config_format=json")
        except Refused as error:
            if error.status != 404:
                raise
            raise UserError(
                f"{client.name} takes no weights. Start it with VLLM_SERVER_DEV_MODE=1 in its environment."
            ) from None
        config, models = info["vllm_config"], [card for card in cards if not card.get("parent")]
        if config["parallel_config"].get("_api_process_count", 1) > 1:
            raise UserError(
                f"{client.name} answers from several processes, which share neither adapters nor an "
                "identity. Start it with --api-server-count 1."
            )
        lora = info["vllm_env"].get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") and config["lora_config"]
        return Server(
            instance=str(config["instance_id"]),
            names=tuple(card["id"] for card in models),
            source=models[0]["root"],
            adapters=tuple(card["id"] for card in cards if card.get("parent")),
            dtype=config["model_config"]["dtype"].removeprefix("torch."),
            context=int(models[0]["max_model_len"]),
            logprobs_mode=config["model_config"]["logprobs_mode"],
            lora_rank=lora["max_lora_rank"] if lora else 0,
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        raise client.stranger() from None


def _require_fit(name: str, server: Server, setup: VllmSetup) -> None:
    adapter, model = setup.weights.adapter, _identity(str(setup.weights.base))
    origin = hub_origin(setup.weights.base)
    command = f"`vllm serve {model}{f' --revision {origin[1]}' if origin else ''}`"
    if not server.own_folder(setup.weights.base):
        raise UserError(
            f"{name} holds another model, {first_line(server.source)}. Start one with {command}, "
            "or use colocated."
        )
    if server.logprobs_mode != LOGPROBS_MODE:
        raise UserError(
            f"{name} reports {server.logprobs_mode}, not the log-probs that it samples from: raw log-probs "
            f"are from before the temperature. Start it with --logprobs-mode {LOGPROBS_MODE}."
        )
    if server.context < (needed := context_needed(setup)):
        raise UserError(
            f"{name} has a context of {server.context:,} tokens, and the run needs {needed:,}. Start it with "
            f"--max-model-len {needed}, or lower sampling.max_prompt_tokens or sampling.max_tokens."
        )
    if not adapter and is_quantised(setup.weights.base):
        raise UserError(
            f"{name} holds this model quantised, and so cannot be sent whole weights. Use LoRA, or colocated."
        )
    if adapter and server.lora_rank < adapter.r:
        raise UserError(
            f"{name} loads no LoRA adapter of rank {adapter.r}. Start it with --enable-lora --max-lora-rank "
            f"{lora_room(adapter.r)}, and with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 in its environment."
        )


def _identity(source: str) -> str:
    """A hub id, also for a folder in the hub's cache; or else the folder's real path."""
    if cached := re.search(r"/models--([^/]+)/snapshots/", source):
        return cached[1].replace("--", "/")
    with suppress(OSError, ValueError):
        return str(Path(source).resolve(strict=True))
    return source


def _take(client: Client, server: Server, shared: Path) -> Lease | None:
    folder = shared / f"lease-{hashlib.sha256(server.instance.encode()).hexdigest()[:16]}"
    lock = _lock(folder)
    try:
        shared.mkdir(parents=True, exist_ok=True)
        for left in shared.glob("lease-*/"):  # by runs that were killed
            with suppress(OSError), _lock(left):
                shutil.rmtree(left)
        lock.acquire()
        folder.mkdir(exist_ok=True)
    except Timeout:
        return None
    except OSError as error:
        lock.release()
        raise unwritable(error) from None
    return Lease(client, server, folder, lock)


def _lock(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def unwritable(error: Exception) -> UserError:
    return UserError(
        f"Cannot write to the folder shared with the vLLM servers ({first_line(error)}). Make room there, or "
        f"set {FOLDER} to another that they see too; then resume the run."
    )
