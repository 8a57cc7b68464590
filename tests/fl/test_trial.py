"""A GPU's trial, its errors, and the advice on torch's builds. The CPU stands in for the GPU."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from fl.training import builds, devices, trial
from fl.training.faults import fault_in
from tests.stand_ins import gpus

CPU = torch.device("cpu")
TODAYS_WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def card(monkeypatch):
    card = SimpleNamespace(name="Mock", uuid="1234", major=9, minor=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: TODAYS_WHEEL)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    return card


def test_a_sound_device_passes_and_the_trial_draws_nothing_from_torchs_generator(card):
    before = torch.get_rng_state()
    assert trial.try_gpu(CPU) == trial.Trial("Mock", "GPU-1234", problem=None)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("factor", [1.1, 0.0, float("nan")])
def test_a_device_that_is_wrong_only_in_a_backward_pass_fails(card, monkeypatch, factor):
    conv2d = F.conv2d

    def faulty(images, filters, **settings):
        maps = conv2d(images, filters, **settings)
        if maps.dtype == torch.float32:
            maps.register_hook(lambda gradient: gradient * factor)
        return maps

    monkeypatch.setattr(F, "conv2d", faulty)
    found = trial.try_gpu(CPU)
    assert found.problem == "it computes wrong values for the gradient of the images, the gradient of the filters"
    assert found.fault == "hardware"


@pytest.mark.parametrize("error", [gpus.NO_KERNEL, "GET was unable to find an engine to execute this computation"])
def test_an_old_card_is_told_the_build_that_serves_it_whichever_library_fails_first(card, monkeypatch, error):
    card.major = 7
    monkeypatch.setattr(torch.cuda, "synchronize", mock.Mock(side_effect=RuntimeError(error)))
    found = trial.try_gpu(CPU)
    assert found.fault == "unsupported"
    assert f"pip install torch=={torch.__version__.partition('+')[0]}+cu126 torchvision==" in found.problem


@pytest.mark.parametrize(
    ("capability", "installed", "words"),
    [
        (61, TODAYS_WHEEL, "whl/cu126"),
        (120, ["sm_50", "sm_90", "compute_90"], "needs driver 580 or later"),
        (37, TODAYS_WHEEL, "nor have its builds"),
    ],
)
def test_a_card_without_kernels_gets_advice(capability, installed, words):
    assert words in builds.advice_for_card(capability, installed)


@pytest.mark.parametrize(("capability", "installed"), [(75, TODAYS_WHEEL), (89, TODAYS_WHEEL), (90, ["gfx90a"])])
def test_a_card_that_is_served_or_not_nvidias_gets_none(capability, installed):
    assert builds.advice_for_card(capability, installed) is None


@pytest.mark.skipif(not torch.__version__.startswith("2.14."), reason="the builds are those of torch 2.14")
def test_the_builds_are_those_that_torch_itself_lists():
    for build in (builds.CUDA_12, builds.CUDA_13):
        assert set(build.architectures) == torch.cuda.PYTORCH_RELEASES_CODE_CC[build.cuda]["x86_64"]


@pytest.mark.parametrize(("driver", "cuda", "has_a_build"), [("12040", "12.4", True), ("11080", "11.8", False)])
def test_an_old_driver_is_named_with_the_build_for_it_if_there_is_one(monkeypatch, driver, cuda, has_a_build):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    error = RuntimeError(gpus.OLD_DRIVER.replace("12040", driver))
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=error))
    assert f"only supports CUDA {cuda}. Update it to 580" in devices.why_no_cuda()
    assert ("whl/cu126" in devices.why_no_cuda()) == has_a_build


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (gpus.ECC, "hardware"),
        (gpus.BUSY, "busy"),
        (gpus.NO_KERNEL, "unsupported"),
        (gpus.NO_MEMORY, "memory"),
        (gpus.NO_MEMORY_FOR_CONTEXT, "memory"),
        (gpus.NO_CUBLAS, "memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "memory"),
        (gpus.ASSERT, "unclear"),
        (gpus.ILLEGAL_ADDRESS, "unclear"),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "unclear"),
        ("Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!", None),
        ("Could not run 'aten::mine' with arguments from the 'CUDA' backend", None),
        ("my cache is out of memory", None),
    ],
)
def test_errors_are_told_apart_by_their_words(message, fault):
    assert fault_in(message) == fault
