"""How the dashboard shows a reward-model run."""

from rlcore.kinds.display import LEARNING_RATE, Chart
from rlcore.kinds.pair_display import held_out_accuracy, held_out_loss, pair_display

# Where a key means something else in GRPO, the id differs, so that a comparison keeps the two apart.
_HELD_OUT = held_out_accuracy("Trust this one: it should clear both ways of picking by length.")
_LEARNING = [
    Chart("loss", "Loss", "Should fall. Guessing gives 0.69, and more with a margin.", id="pair-loss"),
    Chart(
        "pair_accuracy",
        "Pair accuracy",
        "Share of the step's pairs whose chosen reply scores higher. Should climb from 50%, noisily.",
        format=".0%",
    ),
    Chart("margin", "Margin", "Chosen score minus rejected, on average. Should rise above 0."),
    _HELD_OUT,
    held_out_loss("held-out-loss"),
    Chart(
        "",
        "Scores",
        "Should part. If both drift the same way, use centring.",
        id="scores",
        curves=(("chosen", "chosen_score"), ("rejected", "rejected_score")),
    ),
]
_STABILITY = [
    LEARNING_RATE,
]

DISPLAY = pair_display(
    _HELD_OUT,
    _LEARNING,
    _STABILITY,
    template="kinds/reward_model.html",
    compared=("pair-loss", "pair_accuracy", "held-out-pairs", "held-out-loss", "margin", "grad_norm"),
    model_page="weights/reward_model.html",
    takes_questions=False,  # it writes no answers, and its adapters are merged already
    # What it started from may have no head, and so is no reward model.
    start_refusal="A reward-model run keeps no weights from before training. Choose a later step.",
)
