"""The `[tracking]` table. Keys and addresses are the machine's, in its environment, and never a config's."""

from pydantic import field_validator

from rlcore.config.base import Section, setting


class TrackingConfig(Section):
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
