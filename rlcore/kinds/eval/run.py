"""An evaluation: the model answers each problem, and nothing is trained."""

from rlcore.kinds.attempt import Attempt
from rlcore.kinds.sampling import sampling_for
from rlcore.rollouts.evaluation import PolicyEvaluator
from rlcore.rundir import has_results
from rlcore.training.inputs import require_same_model


def run(attempt: Attempt) -> None:
    with sampling_for(attempt) as sampling:
        require_same_model(attempt.run, sampling.trainer.model.folder)
        sampling.check_engine(attempt, 0)
        # Resuming "after step 0" keeps the sets that an earlier attempt has finished.
        attempt.record_ready(sampling.trainer, sampling.mix, 0 if has_results(attempt.run.path) else None)
        PolicyEvaluator(attempt.config, sampling.mix, attempt.recorder, sampling.collector).catch_up(0)
