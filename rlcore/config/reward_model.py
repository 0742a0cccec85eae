"""The `[reward_model]` table, which takes the place of sampling and the algorithm in a run of that kind."""

from rlcore.config.base import Section, setting


class RewardModelConfig(Section):
    pairs_per_step: int = setting(
        16, "Pairs per step", "Preference pairs in each update.", basic=True, ge=1, le=65_536
    )
    max_tokens: int = setting(
        2048,
        "Length limit",
        "A pair is left out and counted when its prompt and either reply have more tokens than this.",
        basic=True,
        ge=2,
        le=262_144,
    )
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
