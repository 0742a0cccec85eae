"""The usual alerts, on another trainer's logs: without what those lack, and with advice that holds there."""

from dataclasses import replace
from pathlib import Path

from rlcore.monitoring.alerts.alarm import Detector
from rlcore.monitoring.alerts.rules import Alert
from rlcore.rundir.events import Event

_GO_BACK = "Go back to an earlier checkpoint with a lower learning rate"
_FIXES = {
    "mastered": "There is little left to learn here. Stop, or go on with harder problems.",
    "no_signal": "Read the replies. If a group's are all the same, go back to an earlier checkpoint with a "
    "KL weight or a higher temperature. If they differ, check what the reward reads.",
    "entropy_collapse": f"Read the replies. If they are alike, {_GO_BACK.lower()} or a KL weight.",
    "entropy_explosion": f"{_GO_BACK}, or with a KL weight.",
    "rising_truncation": "If they are still working, raise the token limit. If they ramble, penalise length.",
    "repetition": "Check that no reward pays for length. Lower the learning rate, or penalise length.",
    "logprob_gap": "Keep the trainer's importance sampling correction on, or sample without vLLM.",
    "verifier_failures": "No reward function returned a number for them. Check that this is meant.",
    "non_finite": "Check the scale of the rewards. Lower the learning rate, or train in float32.",
    "evaluation_worse": f"{_GO_BACK}, or with a KL weight.",
}
_NEEDS_TOKENS = ("finish", "shade")  # of the explorer's filters


class LogDetector(Detector):
    """A rule whose figures were not logged sees none, and so raises nothing."""

    def __init__(self, run: Path) -> None:
        super().__init__(run, tasks=1)

    def see(self, event: Event) -> list[Alert]:
        data = event.data
        if event.kind == "step" and "groups" in data:
            # The logs do not say what being right earns, but a rise in what wrong answers earn is not that.
            known = {"non_finite": [], "other_reward": data.get("wrong_reward")}
            if "truncated_fraction" in data:
                known["truncated"] = data["truncated_fraction"] * data["rollouts"]
            event = replace(event, data=known | data)
        return [
            replace(
                alert,
                fix=_FIXES.get(alert.code, alert.fix),
                show={key: value for key, value in alert.show.items() if key not in _NEEDS_TOKENS},
            )
            for alert in super().see(event)
        ]
