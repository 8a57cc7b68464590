import pickle

import torch

from fl.allocation import Recycler, empty
from fl.weights import Weights, is_finite

LARGE = 1 << 21


def test_large_tensors_are_aligned_as_torchs_and_have_the_shape_and_type_asked_for():
    tensor = empty(3, LARGE + 1, dtype=torch.float64)
    assert (tensor.shape, tensor.dtype, tensor.data_ptr() % 64) == ((3, LARGE + 1), torch.float64, 0)


def test_a_block_is_used_again_only_when_nothing_refers_to_it():
    with Recycler().serving():
        first = empty(LARGE).fill_(1)
        address, kept = first.data_ptr(), first[5:9].numpy()[1:]
        del first
        second = empty(LARGE).fill_(2)
        assert (second.data_ptr() != address, kept.tolist()) == (True, [1, 1, 1])
        del kept
        third = empty(LARGE)
        assert (third.data_ptr(), third[0]) == (address, 1)


def test_weights_are_pickled_without_a_copy_and_arrive_with_memory_of_their_own():
    weights, set_aside = Weights(torch.arange(LARGE).float(), torch.empty(0)), []
    rest = pickle.dumps(weights, protocol=5, buffer_callback=set_aside.append)
    arrived = pickle.loads(rest, buffers=[buffer.raw().toreadonly() for buffer in set_aside])
    assert (len(rest) < 1000, arrived.hash()) == (True, weights.hash())
    arrived.params.zero_()
    assert weights.params[7] == 7


def test_any_value_that_is_not_finite_is_found_wherever_it_lies():
    assert is_finite(torch.empty(0)) and is_finite(torch.full((99,), 3e38))
    for place in range(99):
        for value in (torch.nan, torch.inf, -torch.inf):
            assert not is_finite(torch.zeros(99).index_fill_(0, torch.tensor(place), value))
