"""Two learners on the CPU, of which one has stand-ins for CUDA's graphs and streams."""

import pytest

from tests.fl.graphs.support import new_learner
from tests.stand_ins.cuda import stand_in_cuda


@pytest.fixture
def eager():
    return new_learner()


@pytest.fixture
def cuda(eager):
    with stand_in_cuda("cpu") as stand_in:
        yield stand_in


@pytest.fixture
def replaying(cuda):
    return new_learner()
