"""The one definition of a run. The form, TOML files, `--set` and the reference come from it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, ValidatorFunctionWrapHandler, field_validator, model_validator

from rlcore.config.algorithm import AlgorithmConfig
from rlcore.config.base import Section, setting
from rlcore.config.sources import BUILT_IN, Source, full_model_name, full_source_name
from rlcore.config.tasks import MAX_TOP_K, AnySet, AnyTask, SetConfig, parse_mix, sampled_only, varied_samples
from rlcore.config.verifiers import TEACHER
from rlcore.errors import UserError
from rlcore.plugins import is_object
from rlcore.types import ALL_TOKENS, Nucleus

MAX_SEED = 2**32 - 1
# Without LoRA and with it, for the kinds of run that would learn nothing at the default learning rate.
USUAL_RATES = {"sft": (2e-5, 1e-4)}


def _hub_revision(revision: str | None, info: ValidationInfo) -> str | None:
    # A fork's config is its parent's with a folder for the model.
    if not (revision := (revision or "").strip()) or (info.data.get("name") or "").startswith("/"):
        return None
    if not re.fullmatch(r"\w[\w./+=@-]*", revision) or ".." in revision:
        raise ValueError("This is no branch, tag or commit. Copy one from the model's page on the hub.")
    return revision


class ModelConfig(Section):
    """The `[model]` table: what a run starts from, and where and how precisely it computes."""

    name: str = setting(
        ...,
        "Model",
        "A causal language model, or a LoRA adapter of one: its Hugging Face hub id, or a folder. One that "
        "also takes images is trained on text.",
        basic=True,
    )
    revision: str | None = setting(
        None,
        "Revision",
        "A branch, tag or commit of a hub model; main when empty. The run records the commit, and resumes "
        "on it. A folder has none.",
        max_length=200,
    )
    device: Literal["auto", "cuda", "mps", "cpu"] = setting(
        "auto", "Device", "Auto takes CUDA if there is one, then Apple's MPS, then the CPU."
    )
    dtype: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "Compute precision",
        "Auto is bfloat16 on a CUDA device that supports it, otherwise float32. "
        "The weights that are trained, and the optimizer's state, are always float32.",
    )
    quantize: Literal["auto", "nf4", "none"] = setting(
        "auto",
        "Quantisation",
        "nf4 holds the frozen model in 4 bits (QLoRA), in about a third of the memory. It needs the package "
        "bitsandbytes, and a LoRA rank to train. Auto does so only for an adapter that was trained that way.",
    )
    thinking: bool = setting(
        False,
        "Thinking",
        "For chat templates with a thinking switch, such as Qwen3's. It needs a far higher token limit.",
    )

    @field_validator("name")
    @classmethod
    def _trimmed(cls, name: str) -> str:
        if not name.strip():
            raise ValueError("Name a model, such as HuggingFaceTB/SmolLM2-135M-Instruct.")
        return full_model_name(name)

    _of_the_hub = field_validator("revision")(_hub_revision)


class TeacherConfig(Section):
    """The `[teacher]` table: the model that a distillation learns from."""

    name: str | None = setting(
        None,
        "Teacher",
        "A better model with the same vocabulary: its Hugging Face hub id, or a folder.",
        basic=True,
    )
    revision: str | None = setting(
        None, "Teacher's revision", "A branch, tag or commit, as for the model.", max_length=200
    )
    reward_weight: float = setting(
        0.0,
        "Reward weight",
        "Add GRPO's advantage, times this, to the teacher's at each token. At 0 the verifiers only measure.",
        ge=0,
        le=1000,
    )

    _of_the_hub = field_validator("revision")(_hub_revision)

    @field_validator("name")
    @classmethod
    def _trimmed(cls, name: str | None) -> str | None:
        return full_model_name(name or "") or None

    @property
    def label(self) -> str:
        """Its name without the folders above it, but for that of the run whose model it is."""
        return "/".join((self.name or "").split("/")[-2:])


class SamplingConfig(Section):
    """The `[sampling]` table: how many completions a step draws, and how."""

    prompts_per_step: int = setting(
        8, "Prompts per step", "Fresh problems drawn for each step.", basic=True, ge=1, le=65_536
    )
    group_size: int = setting(
        8,
        "Group size",
        "Completions sampled for each prompt. The model learns from the differences between them.",
        basic=True,
        ge=1,
        le=1024,
    )
    temperature: float = setting(
        1.0, "Temperature", "Higher makes the completions of a group differ more.", basic=True, le=10
    )
    top_p: float = setting(
        1.0,
        "Top-p",
        "Draw only from the likeliest tokens that together hold this share of the probability. 1 keeps all.",
        gt=0,
        le=1,
    )
    top_k: int = setting(
        0, "Top-k", "Draw only from this many of the likeliest tokens. 0 keeps all.", ge=0, le=MAX_TOP_K
    )
    max_tokens: int = setting(
        256, "Token limit", "A completion is cut off after this many tokens.", basic=True, ge=1, le=262_144
    )
    max_prompt_tokens: int = setting(
        1024,
        "Prompt limit",
        "Problems whose whole prompt is longer than this are left out and counted.",
        ge=1,
    )
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = setting(
        (), "Stop strings", 'A completion also ends at any of these, as in ["\\n\\n", "Question:"].'
    )
    ahead: int = setting(
        0,
        "Steps ahead",
        "On a vLLM server, sample this many steps ahead while the trainer updates. Rollouts then come from "
        "weights that are this many steps old, which the loss corrects for.",
        ge=0,
        le=8,
    )
    token_detail: float = setting(
        1.0,
        "Token detail kept",
        "The share of groups whose token ids, log-probs and entropies are recorded, which is most of a long "
        "run's record. Every rollout's text, reward and advantage is always kept.",
        ge=0,
        le=1,
    )

    @field_validator("temperature")
    @classmethod
    def _varied(cls, temperature: float) -> float:
        if temperature < 0.01:
            raise ValueError(
                "At temperature 0 all completions of a group are the same, so there is nothing to learn "
                "from. Use at least 0.01; 0.7 to 1 is usual."
            )
        return temperature

    @field_validator("top_k", mode="before")
    @classmethod
    def _no_limit(cls, top_k: Any) -> Any:
        return 0 if top_k in (-1, "-1") else top_k  # as verl writes it

    @field_validator("top_k")
    @classmethod
    def _leaves_a_choice(cls, top_k: int) -> int:
        if top_k == 1:
            raise ValueError(
                "With one token to draw from, all completions of a group are the same. Use 2 or more, or 0 "
                "for no limit."
            )
        return top_k

    @property
    def nucleus(self) -> Nucleus:
        return Nucleus(self.top_p, self.top_k)


class _ComparedGroups(Section):
    """What GRPO asks of `[sampling]`, and a distillation does not."""

    group_size: int

    @field_validator("group_size")
    @classmethod
    def _comparable(cls, size: int) -> int:
        if size < 2:
            raise ValueError(
                "GRPO learns by comparing completions of the same prompt, so a group of one teaches "
                "nothing. Use 2 or more; 8 is usual."
            )
        return size


class GroupsConfig(Section):
    """The `[groups]` table: which completions and groups count towards an update."""

    min_tokens: int = setting(
        0, "Shortest completion", "Leave shorter completions out of the baseline and the loss.", ge=0
    )
    shorten_when_solved: bool = setting(
        False,
        "Shorten when solved",
        "When a whole group is right, its rewards fall linearly from full at half the token limit "
        "to 0 at the limit.",
    )
    drop_tied: bool = setting(
        True, "Drop tied groups", "Leave a group whose rewards are all equal out of the loss's denominator."
    )
    refill_tries: int = setting(
        0,
        "Refill tries",
        "Dynamic sampling: replace dropped groups with fresh prompts, up to this many times a step.",
        ge=0,
        le=100,
    )
    skip_mastered: float = setting(
        0.0,
        "Skip mastered problems",
        "The share of its turns that a problem sits out while its latest group was all right, such as 0.75. "
        "Another problem takes its place. 0 skips none.",
        ge=0,
    )

    @field_validator("skip_mastered")
    @classmethod
    def _still_drawn(cls, share: float) -> float:
        if share > 0.95:
            raise ValueError(
                "A mastered problem must still be drawn now and then, to see whether it has been forgotten. "
                "Use at most 0.95."
            )
        return share


class OptimizerConfig(Section):
    """The `[optimizer]` table: AdamW, its schedule, and the memory of a backward pass."""

    learning_rate: float = setting(
        1e-6,
        "Learning rate",
        "AdamW's step size. 1e-6 to 5e-6 suits most models; much more can undo what they know. "
        "A supervised run's default is 2e-5, or 1e-4 with LoRA.",
        basic=True,
        gt=0,
        le=1,
    )
    warmup_steps: int = setting(0, "Warm-up steps", "The rate rises linearly over this many steps.", ge=0)
    decay: Literal["constant", "linear", "cosine"] = setting(
        "constant", "Decay", "How the rate falls towards 0 after the warm-up."
    )
    weight_decay: float = setting(0.0, "Weight decay", "AdamW's decoupled weight decay.", ge=0)
    beta1: float = setting(0.9, "Beta 1", "How much of the gradient's running mean AdamW keeps.", ge=0, lt=1)
    beta2: float = setting(0.999, "Beta 2", "The same for the squared gradient.", ge=0, lt=1)
    max_grad_norm: float = setting(
        1.0, "Gradient clipping", "Scale the gradient down to this norm. 0 turns it off.", ge=0
    )
    micro_batch_tokens: int | None = setting(
        None,
        "Micro-batch tokens",
        "Distinct tokens in one backward pass; chosen from the model and device when empty. "
        "It is halved when memory runs out: the update stays the same.",
        ge=1,
    )
    gradient_checkpointing: Literal["auto", "on", "off"] = setting(
        "auto",
        "Gradient checkpointing",
        "Compute each layer again in the backward pass: a third more work, for far less memory. "
        "Auto does so only when memory needs it.",
    )


class EvalConfig(Section):
    """The `[eval]` table: the held-out rows, and the evaluation sets."""

    problems: int = setting(
        200,
        "Held-out problems",
        "Answered before and after training, and never trained on. "
        "Fewer than 200 can only show large changes; 0 turns evaluation off.",
        basic=True,
        ge=0,
        le=100_000,
    )
    every: int = setting(
        50, "Evaluate every", "Also evaluate after every this many steps. 0 is only before and after.", ge=0
    )
    seed: int = setting(
        0,
        "Evaluation seed",
        "Picks the held-out problems and worked examples, so that runs with different seeds can be compared.",
        ge=0,
        le=MAX_SEED,
    )
    samples: int = setting(
        1, "Samples", "Answers to each held-out problem: the k of avg@k and pass@k.", ge=1, le=1024
    )
    temperature: float | None = setting(
        None,
        "Evaluation temperature",
        "For the held-out problems. When empty, 0 (greedy) for one sample, and the run's temperature "
        "for more.",
        ge=0,
        le=10,
    )
    top_p: float | None = setting(
        None,
        "Evaluation top-p",
        "For sampled answers to held-out problems. The run's when empty.",
        gt=0,
        le=1,
    )
    top_k: int | None = setting(
        None,
        "Evaluation top-k",
        "For sampled answers to held-out problems. The run's when empty.",
        ge=0,
        le=MAX_TOP_K,
    )
    sets: tuple[AnySet, ...] = Field((), title="Evaluation set", max_length=64)

    _varied = field_validator("temperature")(varied_samples)
    _sampled = field_validator("top_p", "top_k")(sampled_only)


class CheckpointConfig(Section):
    """The `[checkpoint]` table: when a run is saved, and what is kept."""

    every: int = setting(
        50,
        "Checkpoint every",
        "Save what is needed to resume after every this many steps. With 0, only stopping or finishing saves "
        "one.",
        ge=0,
    )
    minutes: float = setting(
        15,
        "Checkpoint within",
        "Also save one whenever the next step would end more than this many minutes after the last "
        "checkpoint, which bounds what a crash costs.",
        gt=0,
    )
    keep: int = setting(
        2,
        "Checkpoints kept",
        "The latest this many stay until the run finishes, so that a damaged one is not the only one. "
        "Each takes 12 bytes a trained parameter. When the disk runs short, the older ones go.",
        ge=1,
    )
    keep_best: bool = setting(
        False,
        "Keep the best checkpoint",
        "Also keep the one that evaluated best, optimizer and all, even once the run has finished. "
        "Its weights are among the snapshots in any case.",
    )
    snapshots: int = setting(
        3,
        "Snapshots kept",
        "The weights are saved at each checkpoint and evaluation, to fork, evaluate or download. "
        "This many of the latest are kept, and the one that evaluated best. 0 saves none.",
        ge=0,
    )


class AlertsConfig(Section):
    """The `[alerts]` table."""

    stop_on_severe: bool = setting(
        False, "Stop on a severe alert", "Save a checkpoint and end the run, instead of only reporting it."
    )


class TrackingConfig(Section):
    """The `[tracking]` table. Keys and addresses are in the machine's environment, never in a config."""

    tensorboard: bool = setting(
        False, "TensorBoard", "Also write the metrics to tensorboard/ in the run directory."
    )
    wandb: bool = setting(
        False,
        "Weights & Biases",
        "Also send the config and the metrics to W&B, with the key of the machine that trains.",
    )
    wandb_offline: bool = setting(
        False, "W&B offline", "Only write to wandb/ in the run directory, for `wandb sync` later."
    )
    wandb_project: str | None = setting(
        None, "W&B project", "When empty, the machine's WANDB_PROJECT, or else rollscope.", max_length=128
    )
    wandb_entity: str | None = setting(
        None, "W&B entity", "A team or user. When empty, the key's default.", max_length=128
    )

    @field_validator("wandb_project", "wandb_entity")
    @classmethod
    def _plain(cls, name: str | None) -> str | None:
        if name and (refused := set(name) & set("/\\#?%:")):
            raise ValueError(f"W&B takes no {' or '.join(sorted(refused))} in a name. Leave that out.")
        return name or None


class LoraConfig(Section):
    """The `[lora]` table."""

    rank: int = setting(
        0,
        "LoRA rank",
        "Train a small adapter of this rank, not every weight; 0 trains them all. It takes far less memory, "
        "and wants about ten times the learning rate.",
        ge=0,
        le=512,
    )
    alpha: float | None = setting(
        None, "LoRA alpha", "The adapter's output is scaled by alpha over rank. 32 when empty.", gt=0
    )
    targets: tuple[Annotated[str, Field(min_length=1)], ...] = setting(
        (),
        "LoRA targets",
        'The linear layers to adapt, as in ["q_proj", "v_proj"]. When empty, all those of the text '
        "decoder but the output layer.",
    )


class EngineConfig(Section):
    """The `[engine]` table: what samples the completions."""

    kind: Literal["auto", "native", "vllm"] = setting(
        "auto",
        "Engine",
        "What samples the completions. Auto takes vLLM when it is installed and the run has a GPU, "
        "otherwise the native engine.",
    )
    mode: Literal["colocated", "server"] = setting(
        "colocated",
        "vLLM mode",
        "Colocated shares the trainer's GPUs. Server leases a vLLM server that the administrator has set up.",
    )
    memory_fraction: float | None = setting(
        None,
        "vLLM memory",
        "The share of each GPU that colocated vLLM takes while it samples. From the free memory when empty.",
        gt=0,
        lt=1,
    )

    @model_validator(mode="after")
    def _server_is_vllm(self) -> Self:
        if self.kind == "native" and self.mode == "server":
            raise UserError(
                "The native engine has no server. Set engine.kind to vllm, or this to colocated.",
                "engine.mode",
            )
        return self

    @property
    def demands_vllm(self) -> bool:
        return self.kind == "vllm" or self.mode == "server"


class HardwareConfig(Section):
    """The `[hardware]` table: how many processes a run is sharded over, and how it uses a GPU."""

    gpus: int | None = setting(
        None,
        "GPUs",
        "How many the run gets to itself, on one machine. With several, the model is sharded over them. "
        "When empty, one if the machine has any.",
        ge=1,
        le=64,
    )
    cpu_processes: int = setting(
        1,
        "CPU processes",
        "Shard the model over this many processes on the CPU. It is no faster: it tries out, with no GPU, "
        "the path that several GPUs take.",
        ge=1,
        le=16,
    )
    fast_paths: Literal["auto", "compiled", "uncompiled", "off"] = setting(
        "auto",
        "Fast paths",
        "Kernels, CUDA graphs and compiled layers on an NVIDIA GPU, each used if it agrees with the plain "
        "path at start-up. Auto compiles layers only when the run is long enough to repay that.",
    )

    @property
    def ranks(self) -> int:
        return self.gpus or self.cpu_processes


_PAIRS_PER_STEP = setting(
    16, "Pairs per step", "Preference pairs in each update.", basic=True, ge=1, le=65_536
)
_PAIR_LENGTH = setting(
    2048,
    "Length limit",
    "A pair is left out and counted when its prompt and either reply have more tokens than this.",
    basic=True,
    ge=2,
    le=262_144,
)


class RewardModelConfig(Section):
    """The `[reward_model]` table, which replaces sampling and the algorithm in a run of that kind."""

    pairs_per_step: int = _PAIRS_PER_STEP
    max_tokens: int = _PAIR_LENGTH
    margin: float = setting(
        0.0, "Margin", "How far the chosen reply's score should be above the rejected one's.", ge=0
    )
    row_margins: bool = setting(
        False,
        "Margins from the data",
        "Add each row's own: its margin column, or else score_chosen minus score_rejected.",
    )
    centering: float = setting(
        0.0,
        "Centring",
        "Keeps scores around 0, by a penalty on a pair's sum, squared. About 0.01 is usual.",
        ge=0,
    )


class DpoConfig(Section):
    """The `[dpo]` table, which replaces sampling and the algorithm in a run of that kind."""

    pairs_per_step: int = _PAIRS_PER_STEP
    beta: float = setting(
        0.1,
        "Beta",
        "Higher keeps the model closer to where it started. 0.05 to 0.5 is usual.",
        basic=True,
        gt=0,
        le=100,
    )
    max_tokens: int = _PAIR_LENGTH
    loss: Literal["sigmoid", "ipo", "hinge"] = setting(
        "sigmoid",
        "Loss",
        "Sigmoid is DPO's own. IPO and hinge stop pushing a pair apart once its margin is wide enough.",
    )
    sft_weight: float = setting(
        0.0,
        "Supervised weight",
        "Adds this much of the supervised loss on the chosen replies, which keeps them likely. Try 1 if "
        "their reward falls far below 0.",
        ge=0,
    )


class SftConfig(Section):
    """The `[sft]` table, which replaces the groups and the algorithm in a run of that kind."""

    rows_per_step: int = setting(16, "Rows per step", "Rows in each update.", basic=True, ge=1, le=65_536)
    max_tokens: int = setting(
        4096,
        "Length limit",
        "A row with more tokens than this is left out and counted. No row is ever cut.",
        basic=True,
        ge=2,
        le=262_144,
    )


class SupervisedStartConfig(Section):
    """The `[supervised_start]` table: a supervised run that comes first, and whose model GRPO then trains."""

    steps: int = setting(
        0,
        "Supervised steps",
        "First fine-tune the model for this many steps, as a run of its own. GRPO then starts from that "
        "run's model. 0 is no supervised start.",
        basic=True,
        ge=0,
        le=10_000_000,
    )
    demonstrations: str | None = setting(
        None,
        "Demonstrations",
        "A library dataset, a file or a hub id for the start to train on. When empty, the tasks' worked "
        "solutions.",
    )
    rows_per_step: int = setting(16, "Rows per supervised step", "Rows in each update.", ge=1, le=65_536)
    learning_rate: float | None = setting(
        None,
        "Supervised learning rate",
        "When empty, 2e-5, or 1e-4 with LoRA. It warms up over a tenth of the steps, and then falls to 0.",
        gt=0,
        le=1,
    )
    settings: tuple[Annotated[str, Field(min_length=1)], ...] = setting(
        (),
        "Other supervised settings",
        'Whatever else differs in the start, written as for --set: ["sft.max_tokens=8192"].',
        max_length=100,
    )

    @field_validator("demonstrations")
    @classmethod
    def _in_full(cls, source: str | None) -> str | None:
        if not (source := (source or "").strip()):
            return None
        return source if source in BUILT_IN else full_source_name(source)


class RunConfig(Section):
    """Every setting of a run. Its `kind` decides which of them are used."""

    kind: Literal["grpo", "eval", "reward_model", "distill", "dpo", "sft"] = setting(
        "grpo",
        "Kind",
        "Train with GRPO, fine-tune on demonstrations (sft), "
        "distil a teacher, only evaluate the model (with no steps), or learn from "
        "preference pairs: as a reward model, or with DPO.",
    )
    seed: int = setting(0, "Seed", "Decides the order of problems and the sampling.", ge=0, le=MAX_SEED)
    steps: int = setting(
        100,
        "Steps",
        "Rounds of sampling, grading and updating. A run can be extended with more.",
        basic=True,
        ge=1,
        le=10_000_000,
    )
    model: ModelConfig = Field(title="Model")
    teacher: TeacherConfig = Field(default_factory=TeacherConfig, title="Teacher")
    tasks: tuple[AnyTask, ...] = Field(title="Task", max_length=64)
    sampling: SamplingConfig = Field(default_factory=SamplingConfig, title="Sampling")
    groups: GroupsConfig = Field(default_factory=GroupsConfig, title="Group rules")
    algorithm: AlgorithmConfig = Field(default_factory=AlgorithmConfig, title="Algorithm")
    reward_model: RewardModelConfig = Field(default_factory=RewardModelConfig, title="Reward model")
    dpo: DpoConfig = Field(default_factory=DpoConfig, title="DPO")
    sft: SftConfig = Field(default_factory=SftConfig, title="Supervised training")
    optimizer: OptimizerConfig = Field(default_factory=OptimizerConfig, title="Optimizer")
    supervised_start: SupervisedStartConfig = Field(
        default_factory=SupervisedStartConfig, title="Supervised start"
    )
    lora: LoraConfig = Field(default_factory=LoraConfig, title="LoRA")
    engine: EngineConfig = Field(default_factory=EngineConfig, title="Engine")
    hardware: HardwareConfig = Field(default_factory=HardwareConfig, title="Hardware")
    eval: EvalConfig = Field(default_factory=EvalConfig, title="Evaluation")
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig, title="Checkpoints")
    alerts: AlertsConfig = Field(default_factory=AlertsConfig, title="Alerts")
    tracking: TrackingConfig = Field(default_factory=TrackingConfig, title="Tracking")

    @model_validator(mode="before")
    @classmethod
    def _required_tables(cls, data: Any) -> Any:
        # With empty tables in place, the error names the missing key instead of its table.
        if not isinstance(data, dict):
            return data
        if data.get("kind") == "eval":  # its sets may be all that it has
            return {"model": {}, **data, "steps": 0, "tasks": data.get("tasks") or []}
        return {"model": {}, **data, "tasks": data.get("tasks") or [{}]}

    @model_validator(mode="before")
    @classmethod
    def _usual_rate(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not (rates := USUAL_RATES.get(str(data.get("kind")))):
            return data
        if not isinstance(optimizer := data.get("optimizer", {}), dict):
            return data
        has_lora = isinstance(lora := data.get("lora"), dict) and lora.get("rank") not in (None, 0, "0")
        return {**data, "optimizer": {"learning_rate": rates[has_lora], **optimizer}}

    @field_validator("steps", mode="wrap")
    @classmethod
    def _untrained(cls, steps: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        return 0 if info.data.get("kind") == "eval" else check(steps)

    @field_validator("sampling")
    @classmethod
    def _comparable(cls, sampling: SamplingConfig, info: ValidationInfo) -> SamplingConfig:
        if info.data.get("kind") == "grpo":  # as a table's own error, it is reported beside any others
            _ComparedGroups(group_size=sampling.group_size)
        return sampling

    @field_validator("tasks", mode="before")
    @classmethod
    def _string_form(cls, tasks: Any) -> Any:
        return parse_mix(tasks) or [{}] if isinstance(tasks, str) else tasks

    @model_validator(mode="after")
    def _one_kind_of_device(self) -> Self:
        hardware, device = self.hardware, self.model.device
        if hardware.gpus and device not in ("auto", "cuda"):
            raise UserError(
                f"This counts NVIDIA GPUs, but the device is {device}. Leave it empty, or set "
                "model.device to auto.",
                "hardware.gpus",
            )
        if hardware.cpu_processes > 1 and (hardware.gpus or device not in ("auto", "cpu")):
            raise UserError(
                "The run asks for GPUs, which have one process each. Set this to 1.", "hardware.cpu_processes"
            )
        return self

    @model_validator(mode="after")
    def _quantised_is_frozen(self) -> Self:
        if self.model.quantize == "nf4" and self.steps and not self.lora.rank:
            raise UserError(
                "Weights in NF4 cannot be trained, so model.quantize needs a LoRA adapter beside them. Set a "
                "rank, such as 16, or set model.quantize to auto.",
                "lora.rank",
            )
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if check := _KIND_CHECKS.get(self.kind):
            check(self)
        _check_graded_by_teacher(self)
        _check_episodes(self)
        return self

    @property
    def device(self) -> str:
        """`model.device`, with what the `[hardware]` table implies."""
        if self.hardware.gpus:
            return "cuda"
        return "cpu" if self.hardware.cpu_processes > 1 else self.model.device

    @property
    def importance_cap(self) -> float:
        """`algorithm.importance_cap`, which cannot be off where rollouts come from older weights."""
        usual = AlgorithmConfig.model_fields["importance_cap"].default
        return self.algorithm.importance_cap or (usual if self.sampling.ahead else 0.0)

    @property
    def has_teacher(self) -> bool:
        """Whether it is a distillation, or an evaluation that may measure the KL to a teacher."""
        return bool(self.teacher.name) and self.kind in ("distill", "eval")

    @property
    def has_episodes(self) -> bool:
        """Whether any task or evaluation set has tools, an environment or an agent."""
        return any(source.episode_parts for source in (*self.tasks, *self.eval.sets))

    @property
    def only_episodes(self) -> bool:
        """Whether every task has."""
        return bool(self.tasks) and all(task.episode_parts for task in self.tasks)

    @property
    def longest_row(self) -> int:
        """The most tokens in a row, where a language model is trained on text that it did not sample."""
        return {"sft": self.sft.max_tokens, "dpo": self.dpo.max_tokens}.get(self.kind, 0)

    def temperature_of(self, evaluation: EvalConfig | SetConfig, measures_kl: bool = False) -> float:
        """How the held-out problems, or a set, are sampled. 0 is greedy, which gives no estimate of a KL."""
        if measures_kl:
            return evaluation.temperature or self.sampling.temperature
        if evaluation.temperature is not None:
            return evaluation.temperature
        return self.sampling.temperature if evaluation.samples > 1 else 0.0

    def nucleus_of(self, evaluation: EvalConfig | SetConfig, measures_kl: bool = False) -> Nucleus:
        """The top-p and top-k of the held-out problems, or of a set. A greedy evaluation has neither."""
        if not self.temperature_of(evaluation, measures_kl):
            return ALL_TOKENS
        top_k = self.sampling.top_k if evaluation.top_k is None else evaluation.top_k
        return Nucleus(evaluation.top_p or self.sampling.top_p, top_k)

    @property
    def nuclei(self) -> set[Nucleus]:
        """Every top-p and top-k that it samples with. It is empty if all tokens can always be drawn."""
        evaluated = {self.nucleus_of(self.eval), *map(self.nucleus_of, self.eval.sets)}
        return {self.sampling.nucleus, *evaluated} - {ALL_TOKENS}

    @property
    def sources(self) -> dict[str, Source]:
        """The tasks and then the evaluation sets, by their keys."""
        tasks = {f"tasks.{index}": task for index, task in enumerate(self.tasks)}
        return {**tasks, **{f"eval.sets.{index}": each for index, each in enumerate(self.eval.sets)}}

    @property
    def python_objects(self) -> dict[str, str]:
        """The names of what it was given as Python objects, whose code no run stores, by key."""
        names = {}
        for key, source in self.sources.items():
            for index, each in enumerate(source.all_verifiers):
                names[f"{key}.verifiers.{index}.name" if source.verifiers else f"{key}.verifier"] = each.name
            names |= {f"{key}.{part}": name for part, name in source.episode_parts.items()}
        return {key: name for key, name in names.items() if is_object(name)}

    @property
    def task_labels(self) -> list[str]:
        """A distinct name for each task, for per-task results."""
        return _distinct(self.tasks)

    @property
    def set_labels(self) -> list[str]:
        return _distinct(self.eval.sets)


def _distinct(sources: Sequence[Source]) -> list[str]:
    labels = [source.label for source in sources]
    return [f"{label} ({i + 1})" if labels.count(label) > 1 else label for i, label in enumerate(labels)]


def _check_evaluation(config: RunConfig) -> None:
    if not (config.eval.sets or (config.tasks and config.eval.problems)):
        raise UserError(
            "There is nothing to evaluate. Add an evaluation set, or hold out problems of a task.",
            "eval.problems",
        )


def _check_graded_by_teacher(config: RunConfig) -> None:
    for key, source in config.sources.items():
        if all(each.name != TEACHER for each in source.all_verifiers):
            continue
        if not config.has_teacher:
            raise UserError(
                'Only a run with kind = "distill" and a teacher.name has a teacher. Name another verifier.',
                f"{key}.verifiers.0.name" if source.verifiers else f"{key}.verifier",
            )
        if source.verifiers[1:]:
            raise UserError(
                "The teacher teaches in any case, and is named only where there is no other verifier. "
                "Remove it from the list.",
                f"{key}.verifiers.0.name",
            )


def _check_episodes(config: RunConfig) -> None:
    for key, source in config.sources.items():
        if config.has_teacher and (part := next(iter(source.episode_parts), None)):
            raise UserError(
                "A teacher scores single answers, and not episodes. Remove this, or train with GRPO.",
                f"{key}.{part.partition('.')[0]}",
            )


def _check_distillation(config: RunConfig) -> None:
    if not config.teacher.name:
        raise UserError(
            "A distillation needs a teacher. Name a better model with the same vocabulary.", "teacher.name"
        )
    if config.teacher.reward_weight and config.sampling.group_size < 2:
        raise UserError(
            "A reward teaches by comparing completions of the same prompt, which a group of one cannot. "
            "Use 2 or more, or set teacher.reward_weight to 0.",
            "sampling.group_size",
        )
    if config.groups.refill_tries:
        raise UserError(
            "With a teacher every group teaches, so none is replaced. Use 0.", "groups.refill_tries"
        )
    if config.sampling.ahead:
        raise UserError(
            "The teacher scores on the trainer's devices, so a distillation cannot sample ahead. Use 0.",
            "sampling.ahead",
        )
    _check_grpo(config)


def _check_grpo(config: RunConfig) -> None:
    algorithm, limit, prompts = config.algorithm, config.sampling.max_tokens, config.sampling.prompts_per_step
    for key, value, most, what in [
        ("groups.min_tokens", config.groups.min_tokens, limit, "token limit"),
        ("algorithm.overlong_tokens", algorithm.overlong_tokens, limit, "token limit"),
        ("algorithm.updates_per_batch", algorithm.updates_per_batch, prompts, "prompts per step"),
    ]:
        if value > most:
            raise UserError(f"{value} is more than the {what}. Use at most {most}.", key)
    if config.sampling.ahead and config.engine.mode != "server":
        raise UserError(
            "Only a separate vLLM server can sample while the model is being updated. Set engine.mode to "
            "server, or this to 0.",
            "sampling.ahead",
        )
    if config.groups.refill_tries and not config.groups.drop_tied:
        raise UserError(
            "Only dropped groups are refilled. Turn on groups.drop_tied, or use 0.", "groups.refill_tries"
        )
    for index, task in enumerate(config.tasks):
        if task.reward_wrong >= task.reward_correct:
            raise UserError(
                f"Wrong would earn as much as right. Use less than {task.reward_correct:g}.",
                f"tasks.{index}.reward_wrong",
            )


# The rules across settings that hold for one kind of run alone.
_KIND_CHECKS = {"distill": _check_distillation, "grpo": _check_grpo, "eval": _check_evaluation}
