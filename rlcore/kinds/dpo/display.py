"""How the dashboard shows a DPO run."""

from dataclasses import replace

from rlcore.kinds.display import LEARNING_RATE, Chart
from rlcore.kinds.pair_display import held_out_accuracy, held_out_loss, pair_display

# Accuracies have a reward model's ids, since they can be compared with its. Losses and margins cannot.
_HELD_OUT = held_out_accuracy("It starts at chance, and should clear both ways of picking by length.")
_LEARNING = [
    _HELD_OUT,
    Chart(
        "pair_accuracy",
        "Pair accuracy",
        "Share of the step's pairs whose chosen reply has the higher reward. Should climb from 50%, noisily.",
        format=".0%",
    ),
    Chart(
        "margin", "Margin", "Chosen reward minus rejected, on average. Should rise from 0.", id="dpo-margin"
    ),
    Chart(
        "",
        "Rewards",
        "Should part. If the chosen one falls far below 0, lower the rate or add a supervised weight.",
        id="implicit-rewards",
        curves=(("chosen", "chosen_score"), ("rejected", "rejected_score")),
    ),
    Chart("loss", "Loss", "Should fall. The sigmoid loss starts at 0.69.", id="dpo-loss"),
    held_out_loss("held-out-dpo-loss"),
]
_STABILITY = [
    Chart(
        "",
        "Log-probs",
        "Of whole replies, so they follow the replies' lengths. The chosen ones should not sink.",
        id="reply-logprobs",
        extra=True,
        curves=(("chosen", "chosen_logprob"), ("rejected", "rejected_logprob")),
    ),
    replace(LEARNING_RATE, extra=True),
]

DISPLAY = pair_display(
    _HELD_OUT,
    _LEARNING,
    _STABILITY,
    template="kinds/dpo.html",
    compared=("held-out-pairs", "pair_accuracy", "dpo-margin", "dpo-loss", "held-out-dpo-loss", "grad_norm"),
    tie="half right",
    scores_are=(
        "A reply's score is its implicit reward: beta times how far training has raised its log-prob. Before "
        "training every score is 0, so the accuracy starts at 50%."
    ),
)
