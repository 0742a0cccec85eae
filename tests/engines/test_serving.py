"""The Model tab's command, given to real vLLM."""

import json
import os
import shlex
import signal
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from rlcore.models.ancestry import portable_adapter
from tests import tiny
from tests.support.system import free_port, listening, wait_for
from webapp.pages.weights.serving import NAME, vllm_command

# What the CPU build needs to start small and soon.
ON_THE_CPU = (
    "--max-model-len 64 --enforce-eager --distributed-executor-backend uni --no-enable-chunked-prefill"
)


@pytest.mark.vllm
@pytest.mark.parametrize("form", ["whole", "adapter", "adapter, lr=1"])
def test_it_serves_the_trained_weights(form, vllm, pupil, tmp_path):
    model, folder, port = AutoModelForCausalLM.from_pretrained(pupil), pupil, free_port()
    if form != "whole":
        settings = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
        folder = tiny.save(tmp_path / form, model := peft.get_peft_model(model, settings))
    command = vllm_command(folder, None if form == "whole" else portable_adapter(folder), "float32")
    arguments = shlex.split(f"{command.replace('--port 8001', f'--port {port}')} {ON_THE_CPU}")[1:]
    arguments += ["--dtype", "float32"] * (form != "whole")  # for a close comparison
    environment = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    program = [sys.executable, "-m", "vllm.entrypoints.cli.main"]
    with subprocess.Popen([*program, *arguments], env=environment, start_new_session=True) as server:
        try:
            wait_for(lambda: listening(port) or server.poll() is not None, 220)
            asked = {"model": NAME, "prompt": [3, 4, 5], "max_tokens": 1, "temperature": 0, "logprobs": 1}
            url, headers = f"http://127.0.0.1:{port}/v1/completions", {"Content-Type": "application/json"}
            with build_opener(ProxyHandler({})).open(
                Request(url, json.dumps(asked).encode(), headers)
            ) as reply:
                [served] = json.load(reply)["choices"][0]["logprobs"]["token_logprobs"]
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    expected = model(torch.tensor([[3, 4, 5]])).logits[0, -1].log_softmax(-1).max().item()
    assert served == pytest.approx(expected, abs=0.02)
