"""What is off until an administrator allows it, and what never leaves the machine."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from rlcore.errors import UserError
from rlcore.models.hub import find_base, find_model
from rlcore.models.loading import load_policy
from rlcore.models.metadata import load_metadata
from rlcore.system.secrets import redact
from rlcore.types import Problem, Submission
from rlcore.verifiers.function import FunctionVerifier
from tests.support.runs import train

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM
class OwnConfig(LlamaConfig):
    model_type = "own"
class OwnForCausalLM(LlamaForCausalLM):
    config_class = OwnConfig
"""
PLANTED = {
    "HF_TOKEN": "planted-hub-token",
    "ROLLSCOPE_JUDGE_API_KEY": "planted-judge-key",
    "ROLLSCOPE_JUDGE_URL": "http://ann:planted-in-url@127.0.0.1:9/v1",
    "ROLLSCOPE_VLLM_API_KEY": "planted-vllm-key",
    "ROLLSCOPE_TOKEN": "planted-api-token",
    "ROLLSCOPE_WEBHOOK_URL": "http://127.0.0.1:9/planted-hook",
    "WANDB_API_KEY": "planted-wandb-key",
    "DATABASE_URL": "postgres://ann:planted@127.0.0.1:9/db",
    "REDIS_URL": "redis://:planted@127.0.0.1:9/0",
    "OPENAI_API_KEY": "planted-own-key",
}


@pytest.fixture
def folder(lucky, tmp_path):
    return shutil.copytree(lucky.model.name, tmp_path / "model")


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_models_own_code_runs_only_when_allowed_and_is_saved_with_it(folder, vary, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(OWN_CODE + f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
    configure(folder, model_type="own", auto_map=classes)
    config = vary(steps=1, model={"name": str(folder)}, eval={"problems": 0})
    for load in (load_metadata, lambda folder: load_policy(folder, config)):
        with pytest.raises(UserError, match="ROLLSCOPE_ALLOW_REMOTE_CODE=1"):
            load(folder)
    assert not (tmp_path / "ran").exists()

    monkeypatch.setenv("ROLLSCOPE_ALLOW_REMOTE_CODE", "1")
    saved = train(config, tmp_path / "run").path / "model"
    assert (saved / "own.py").exists()
    assert type(load_policy(saved, config).model).__name__ == "OwnForCausalLM"


@pytest.mark.parametrize("way", ["index", "config", "decoy"])
def test_a_pickle_cannot_hide_behind_a_safe_file(way, folder, lucky, monkeypatch):
    weights = load_file(folder / "model.safetensors")
    name = {"index": "shard.bin", "config": "adapter_model.bin", "decoy": "pytorch_model.bin"}[way]
    torch.save(weights, folder / name)
    (folder / "model.safetensors").rename(folder / "model-decoy.safetensors")
    if way == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(weights, name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    elif way == "config":
        configure(folder, transformers_weights=name)
    with pytest.raises(UserError, match="pickled"):
        find_model(str(folder))
    monkeypatch.setenv("ROLLSCOPE_ALLOW_PICKLED_WEIGHTS", "1")
    assert load_policy(find_model(str(folder)), lucky)


def test_a_model_from_the_hub_cannot_name_this_machines_files(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    (adapter := tmp_path / "cache/adapter").mkdir(parents=True)
    settings = {"peft_type": "LORA", "base_model_name_or_path": str(folder)}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=f"ROLLSCOPE_FOLDERS={folder}"):
        find_base(adapter)
    monkeypatch.setenv("ROLLSCOPE_FOLDERS", str(folder))
    assert find_base(adapter) == folder

    (folder / "model.safetensors.index.json").write_text(
        '{"weight_map": {"a": "../other/model.safetensors"}}'
    )
    with pytest.raises(UserError, match="outside its folder"):
        find_model(str(folder))


def test_a_function_gets_none_of_our_keys_and_cannot_print_its_own(tmp_path, monkeypatch, capfd):
    for name, value in (PLANTED | {"ROLLSCOPE_PLUGIN_VARIABLES": "REDIS_URL"}).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "nosy.py").write_text(
        "import os\n"
        "def reward(completions, **others):\n"
        "    print(dict(os.environ), flush=True)\n"
        "    raise ValueError(sorted(f'{k}={v}' for k, v in os.environ.items() if 'planted' in v))\n"
    )
    with closing(FunctionVerifier(f"{tmp_path / 'nosy.py'}:reward")) as verifier:
        [score] = verifier.score([Submission(Problem("Why?", "42"), None, "42", (1,))])
    seen = "['HF_TOKEN=[hidden]', 'OPENAI_API_KEY=[hidden]', 'REDIS_URL=redis://:[hidden]@127.0.0.1:9/0']"
    assert seen in score.explanation
    printed = capfd.readouterr().err
    assert ("HF_TOKEN" in printed, "planted" in printed) == (True, False)


def test_a_run_writes_no_key_and_logs_hide_them(vary, tmp_path, monkeypatch):
    for name, value in PLANTED.items():
        monkeypatch.setenv(name, value)
    run = train(vary(steps=1, eval={"problems": 4}, checkpoint={"every": 1}), tmp_path)
    assert [path for path in run.path.rglob("*") if path.is_file() and b"planted" in path.read_bytes()] == []
    assert "planted" not in redact(f"{PLANTED} Bearer rollscope_{'planted':x<43}")
    monkeypatch.setenv("POSTGRES_PASSWORD", "rollscope")
    assert redact("rollscope train, http://host:80/a@b") == "rollscope train, http://host:80/a@b"


@pytest.mark.parametrize(
    "imports", ["webapp.settings, huggingface_hub.constants", "huggingface_hub.constants, rlcore"]
)
def test_no_library_reports_its_use(imports):
    shown = "huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY, os.environ['VLLM_NO_USAGE_STATS']"
    code = f"import os, {imports}; print({shown})"
    environment = {
        k: v for k, v in os.environ.items() if not any(w in k for w in ("TELEMETRY", "TRACK", "STATS"))
    }
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "True 1\n"
