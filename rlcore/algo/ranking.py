"""The loss of a reward model."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def ranking_losses(chosen: Tensor, rejected: Tensor, margins: Tensor, centering: float) -> Tensor:
    """Bradley-Terry's for each pair, with Llama 2's margin and the centring of "Helping or Herding?"."""
    return -logsigmoid(chosen - rejected - margins) + centering * (chosen + rejected) ** 2
