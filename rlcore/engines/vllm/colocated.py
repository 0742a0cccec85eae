"""vLLM in the trainer's process, one replica a rank. On a GPU it sleeps while the trainer works."""

import shutil
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

from rlcore.engines.base import RowEngine
from rlcore.engines.rows import Row
from rlcore.engines.vllm.process import start_vllm, stop_vllm
from rlcore.engines.vllm.sampling import first_line, follow, sampling_settings
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.engines.vllm.tensors import checkpoint_tensors
from rlcore.errors import UserError

_NEVER_FREED: list[Any] = []  # engines that could not wake, and so must not be collected


class ColocatedEngine(RowEngine):
    def __init__(self, setup: VllmSetup) -> None:
        super().__init__(setup.tokenizer, setup.eos_ids)
        self._setup = setup
        self._vllm = start_vllm(setup)
        self._numbers = count(1)  # vLLM caches by the id of a request or an adapter, so none is used twice
        self._scratch = tempfile.TemporaryDirectory(prefix="rollscope-adapters-")
        self._adapter: Any = None
        self._live: dict[str, Row] = {}  # by the name that vLLM knows it by
        self._asleep = False

    def _start(self, rows: list[Row]) -> None:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        for row in rows:
            self._live[name := str(next(self._numbers))] = row
            settings = sampling_settings(row, self._sampler)
            self._vllm.add_request(
                name,
                tokens_input(list(row.request.prompt_ids)),
                SamplingParams(**settings, detokenize=False, output_kind=RequestOutputKind.DELTA),
                lora_request=self._adapter,
            )

    def _work(self) -> list[Row]:
        finished = []
        for output in self._vllm.step():
            row, [new] = self._live[output.request_id], output.outputs
            drawn = zip(new.token_ids, new.logprobs or (), strict=True)
            follow(row, self._sampler, ((t, top[t].logprob) for t, top in drawn), new.finish_reason)
            if row.finish_reason:
                finished.append(self._live.pop(output.request_id))
                if not output.finished:
                    self._vllm.abort_request([output.request_id])
        return finished

    def _drop(self) -> None:
        live, self._live = self._live, {}
        if live and self._vllm:
            self._vllm.abort_request(list(live))

    def weights_updated(self, version: int) -> None:
        # The cache wakes last, which leaves its room to the tensors on their way in. It is awake before the
        # first push, when a resumed optimizer has already taken its share of the GPU.
        if not self._setup.weights.adapter:
            self.sleep()
        self._wake("weights")
        try:
            if self._setup.weights.adapter:
                self._push_adapter()
            else:
                tensors = checkpoint_tensors(self._setup.weights)
                self._vllm.collective_rpc("reload_weights", kwargs={"weights_iterator": tensors})
        except (AssertionError, KeyError, ValueError) as error:
            raise UserError(
                f"vLLM does not take this model's weights ({first_line(error)}). Set engine.kind to native."
            ) from error
        self._wake("kv_cache")
        self._asleep = False
        if not self._vllm.reset_prefix_cache():
            raise UserError("vLLM kept its prefix cache, which is of the old weights. Resume the run.")
        self._version = version

    def sleep(self) -> None:
        if self._setup.device.type == "cuda" and not self._asleep:
            # Level 1 keeps the weights in main memory. Level 2 drops them, as all are about to be replaced.
            self._vllm.sleep(level=1 if self._setup.weights.adapter else 2)
            self._asleep = True

    def close(self) -> None:
        vllm, self._vllm = self._vllm, None
        self._scratch.cleanup()
        if not vllm:
            return
        # Shutting down frees its memory, which sleeping has done already. CUDA does not survive that.
        try:
            if self._asleep:
                vllm.wake_up()
        except RuntimeError:  # an unfinished update still has the room
            _NEVER_FREED.append(vllm)
            return
        stop_vllm(vllm, self._setup.ranks)

    def _wake(self, part: str) -> None:
        try:
            if self._asleep:
                self._vllm.wake_up([part])
        except RuntimeError as error:
            raise UserError(
                f"vLLM cannot take back its share of the GPU ({first_line(error)}). Set this lower, see that "
                "no other process is on the GPU, and resume the run.",
                "engine.memory_fraction",
            ) from error

    def _push_adapter(self) -> None:
        from vllm.lora.request import LoRARequest

        number = next(self._numbers)
        folder = Path(self._scratch.name, str(number))
        folder.mkdir()
        self._setup.weights.save(folder)
        if old := self._adapter:
            self._vllm.remove_lora(old.lora_int_id)
            shutil.rmtree(old.lora_path)
        self._adapter = LoRARequest(f"policy-{number}", number, str(folder))
        self._vllm.add_lora(self._adapter)
