"""Choosing what grades an evaluation."""

from rlcore.config import to_data
from tests.support.runs import train
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue

URL = "/evaluations/new/"


def test_a_reward_model_scores_an_evaluation(owner, lucky, ranker, tmp_path):
    typed = {"model": lucky.model.name, "source": "file", "path": lucky.tasks[0].source, "action": "force"}
    typed |= {"problems": 4, "max_tokens": 4, "verifier": "reward_model"}
    assert list(owner.post(URL, typed).context["form"].errors) == ["typed"]
    owner.post(URL, typed | {"typed": str(ranker.path)})
    config = Run.objects.get().config
    assert [each.model for each in config.eval.sets[0].all_verifiers] == [str(ranker.path.resolve())]
    rows = list(train(config, tmp_path).evals())
    assert len(rows) == 4
    assert all(row["score"] not in (None, 0, 1) for row in rows)


def test_a_verifier_takes_the_place_of_the_runs_own(owner, vary, lucky):
    task = to_data(lucky)["tasks"][0] | {"verifiers": [{"name": "math"}, {"name": "judge"}]}
    run = enqueue("judged", vary(tasks=[task]), None)
    owner.post(f"{URL}?run={run.pk}", {"step": 0, "verifier": "exact", "action": "force"})
    [task] = Run.objects.exclude(pk=run.pk).get().config.tasks
    assert [each.name for each in task.all_verifiers] == ["exact"]
