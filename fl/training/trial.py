"""Trying a GPU before it is trusted with work. Run as a module, it prints the first visible GPU's `Trial` as JSON."""

import json
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fl.errors import InputError
from fl.training import builds, devices
from fl.training.faults import Fault, fault_in, gist

TRIAL_PATIENCE = 300.0
"""Seconds that a process has to load torch and try its GPU. A broken one can block for ever."""
TOLERANCE = 0.01
"""Of a result's error, over its norm. fp32 stays far below it, and so does TF32 if a site forces that on."""
_SHAPES = {
    "images": (16, 8, 16, 16),
    "filters": (16, 8, 3, 3),
    "scales": (16,),
    "shifts": (16,),
    "matrix": (16 * 16 * 16, 10),
}


class Trial(NamedTuple):
    name: str | None = None
    """The GPU's model, if the driver told it."""
    uuid: str | None = None
    """It identifies the card to an administrator, whereas its number may hold only within a job."""
    problem: str | None = None
    """None if it passed."""
    fault: Fault | None = None


TIMED_OUT = Trial(problem=f"its trial did not end in {TRIAL_PATIENCE:.0f} seconds", fault="hardware")
CRASHED = Trial(problem="its trial killed the process", fault="unclear")


def try_gpu(device: torch.device) -> Trial:
    """From here on this process holds a context on the GPU, if it can get one."""
    try:
        card = torch.cuda.get_device_properties(0)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return Trial(problem=gist(str(error)), fault=fault_in(str(error)) or "unclear")
    passed = Trial(card.name, f"GPU-{card.uuid}")
    try:
        wrong = wrong_results(device)
        torch.cuda.synchronize()
    except RuntimeError as error:
        problem = gist(str(error))
        advice = builds.advice_for_card(10 * card.major + card.minor, torch.cuda.get_arch_list())
        if advice:
            return passed._replace(problem=f"{problem}. {advice}", fault="unsupported")
        return passed._replace(problem=problem, fault=fault_in(problem) or "unclear")
    if wrong:
        return passed._replace(problem=f"it computes wrong values for {', '.join(wrong)}", fault="hardware")
    return passed


def wrong_results(device: torch.device) -> list[str]:
    """The results of a small network in which the device differs from the CPU's double precision."""
    expected = _forward_and_backward(torch.device("cpu"), torch.float64)
    found = _forward_and_backward(device, torch.float32)
    wrong = []
    for name, right in expected.items():
        error = (found[name].cpu().double() - right).norm() / right.norm()
        if error.isnan() or error > TOLERANCE:
            wrong.append(name)
    return wrong


def _forward_and_backward(device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    """Through cuDNN, cuBLAS and torch's own kernels. It has no ReLU, at whose kink rounding would decide a gradient."""
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for name, shape in _SHAPES.items():
        inputs[name] = torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()
    maps = F.conv2d(inputs["images"], inputs["filters"], padding=1)
    maps = F.batch_norm(maps, None, None, inputs["scales"], inputs["shifts"], training=True)
    output = maps.tanh().flatten(1) @ inputs["matrix"]
    gradients = torch.autograd.grad(output.square().mean(), list(inputs.values()))
    results = {"the output": output.detach()}
    for name, gradient in zip(inputs, gradients, strict=True):
        results[f"the gradient of the {name}"] = gradient
    return results


def _main() -> None:
    try:
        trial = try_gpu(devices.prepare("cuda"))
    except InputError as error:
        trial = Trial(problem=str(error), fault="unsupported")
    print(json.dumps(trial._asdict()))


if __name__ == "__main__":
    _main()
