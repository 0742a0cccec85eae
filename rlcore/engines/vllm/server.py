"""A leased vLLM server as the engine. Weights reach it through a folder that both see."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import torch
from safetensors import SafetensorError

from rlcore.engines.base import Engine, Finished, RowEngine
from rlcore.engines.rows import Row
from rlcore.engines.vllm.client import Lost, Refused, Streams
from rlcore.engines.vllm.lease import describe, lease_server, unwritable
from rlcore.engines.vllm.settings import FOLDER
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.engines.vllm.tensors import write_tensors
from rlcore.errors import UserError
from rlcore.models.loading import read_model
from rlcore.models.quantised import is_quantised
from rlcore.models.weights import Weights
from rlcore.types import Request

_PREFIX = "rollscope-"  # of the adapters that are ours to unload
_LOADING_SECONDS = 900.0
_RESET_TRIES = 20


def open_server(setup: VllmSetup) -> Engine:
    return ServerEngine(setup) if setup.rank == 0 else _Bystander(setup.weights)


class ServerEngine(RowEngine):
    def __init__(self, setup: VllmSetup) -> None:
        super().__init__(setup.tokenizer, setup.eos_ids)
        self._setup = setup
        self._lease = lease_server(setup)
        self._client, self._server = self._lease.client, self._lease.server
        self.dtype = self._server.dtype
        self._adapter: Path | None = None  # loaded under the name of its folder
        base = setup.weights.base
        self._own = self._server.own_folder(base) or base
        self._changed = False  # whether the server has been sent weights other than its own
        self._lost = False
        self._streams: Streams | None = None
        try:
            # A run that was killed has left its adapter or its weights behind.
            for name in self._server.adapters:
                if name.startswith(_PREFIX):
                    self._unload(name)
            if setup.weights.adapter and not is_quantised(base):  # which no run replaces
                self._load_folder(base)
                self._changed = base != self._own
        except BaseException:
            self._lease.release()
            raise

    def _start(self, rows: list[Row]) -> None:
        if not self._streams:
            with self._same_server():
                model = self._adapter.name if self._adapter else self._server.names[0]
                self._streams = Streams(self._client, model, self._sampler)
        for row in rows:
            self._streams.add(row)

    def _work(self) -> list[Row]:
        assert self._streams
        try:
            return self._streams.finished()
        except Lost:
            self._lost = True
            raise

    def _drop(self) -> None:
        streams, self._streams = self._streams, None
        if streams:
            streams.close()

    def weights_updated(self, version: int) -> None:
        self.stage_weights(version)()

    def stage_weights(self, version: int) -> Callable[[], None]:
        weights = self._setup.weights
        folder = self._written(weights.save) if weights.adapter else self._written_whole(weights)

        def load() -> None:
            with self._same_server():
                if weights.adapter:
                    self._load_adapter(folder)
                else:
                    self._changed = True
                    self._load_whole(folder)
            self._version = version

        return load

    def close(self) -> None:
        try:
            if not self._lost and (self._adapter or self._changed):
                with self._same_server():
                    self._drop_adapter()
                    if self._changed:
                        self._load_folder(self._own)
        except UserError as error:
            self._setup.notify(f"The server keeps this run's weights until the next run. {error.message}")
        finally:
            self._adapter, self._changed = None, False
            self._lease.release()

    @contextmanager
    def _same_server(self) -> Iterator[None]:
        """Refuse a restarted server. It answers as before, but with the base weights and no lease."""
        try:
            if describe(self._client).instance != self._server.instance:
                raise Lost(f"{self._client.name} was restarted and has lost the weights. Resume the run.")
            yield
        except Lost:
            self._lost = True
            raise

    def _load_folder(self, base: Path) -> None:
        # Not from the server's own files: they lack a tied output layer, which might stay as it is.
        model, _ = read_model(base, "auto")
        self._load_whole(self._written_whole(Weights(model, base)))

    def _written_whole(self, weights: Weights) -> Path:
        return self._written(lambda folder: write_tensors(weights, folder, getattr(torch, self.dtype)))

    def _load_whole(self, folder: Path) -> None:
        try:
            self._load(
                "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
            )
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _load_adapter(self, folder: Path) -> None:
        self._drop_adapter()
        self._load("/v1/load_lora_adapter", {"lora_name": folder.name, "lora_path": str(folder)})
        self._adapter = folder

    def _drop_adapter(self) -> None:
        if old := self._adapter:
            self._adapter = None
            self._unload(old.name)
            shutil.rmtree(old, ignore_errors=True)

    def _unload(self, name: str) -> None:
        with suppress(Refused):  # it is gone already
            self._client.post("/v1/unload_lora_adapter", {"lora_name": name})

    def _written(self, write: Callable[[Path], None]) -> Path:
        """Write a folder for the server. Its name is new, since the server and NFS both cache by name."""
        folder = self._lease.folder / f"{_PREFIX}{uuid4().hex}"
        try:
            folder.mkdir()
            write(folder)
            # safetensors writes for its owner alone, who may not run the server.
            for file in folder.iterdir():
                file.chmod(folder.stat().st_mode & 0o666)
        except (OSError, SafetensorError) as error:
            raise unwritable(error) from None
        return folder

    def _load(self, path: str, body: dict[str, object]) -> None:
        try:
            self._client.post(path, body, _LOADING_SECONDS)
        except Refused as error:
            raise UserError(
                f"The weights were not loaded: {error.cause}. The server must be able to read "
                f"{self._lease.folder.parent} at that same path: mount it there, or set {FOLDER} to a folder "
                "that both see; then restart the server and resume the run. If it does see that folder, vLLM "
                "does not take this model or these LoRA targets, so use the native engine."
            ) from None
        for _ in range(_RESET_TRIES):  # it refuses until the requests that were hung up on have gone
            if self._client.post("/reset_prefix_cache").json()["success"]:
                return
            time.sleep(0.5)
        raise UserError(
            f"{self._client.name} keeps its prefix cache, because something else is sending it requests. "
            "Stop that, then resume the run."
        )


class _Bystander(Engine):
    """A rank other than the first, which only takes its part in gathering the weights."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def submit(self, request: Request) -> int:
        raise AssertionError("only the first rank talks to the server")

    def poll(self) -> list[Finished]:
        return []

    def reset(self) -> None:
        """It has no requests."""

    def weights_updated(self, version: int) -> None:
        deque(self._weights.tensors(), maxlen=0)

    def stage_weights(self, version: int) -> Callable[[], None]:
        self.weights_updated(version)
        return lambda: None
