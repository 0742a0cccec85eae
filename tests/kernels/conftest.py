import pytest
import torch

from rlcore.models.device import set_up_cuda


@pytest.fixture(scope="session")
def device():
    """The GPU, or the CPU on which Triton's interpreter runs."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    set_up_cuda()
    return torch.device("cuda")
