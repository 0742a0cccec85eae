"""How the dashboard shows an evaluation."""

from rlcore.kinds.display import Display, held_out_answers
from rlcore.kinds.grpo.display import DISPLAY as POLICY

DISPLAY = Display(
    template="kinds/eval.html",
    tabs={
        "evaluation": "Evaluation",
        "history": "History",
        "rescore": "Rescore",
        "run-settings": "Settings",
        "run-log": "Log",
    },
    exports={"evals": "Evaluation answers and notes"},
    charts=lambda config, ready, scored: {"Learning": [held_out_answers(config, scored)]},
    # It is compared with the runs whose models it evaluates, and leaves their charts in their order.
    compared=POLICY.compared,
    compared_by_score=POLICY.compared_by_score,
    model_page="weights/evaluated.html",
    takes_questions=False,
    start_label="The model that it evaluates",
    start_use="evaluates it",
)
