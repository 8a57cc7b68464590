"""The actors' trial of a GPU, for `doctor`. Each has a process of its own, which gives its context back as it ends."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from fl.training import trial
from fl.training.trial import TRIAL_PATIENCE, Trial

AT_ONCE = 4
"""Each process loads torch."""


def try_each(gpus: Sequence[str]) -> dict[str, Trial]:
    """`gpus` are entries of `CUDA_VISIBLE_DEVICES`."""
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return dict(zip(gpus, threads.map(_try, gpus), strict=True))


def _try(gpu: str) -> Trial:
    command = [sys.executable, "-P", "-m", trial.__name__]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu}
    try:
        ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TRIAL_PATIENCE)
    except subprocess.TimeoutExpired:
        return trial.TIMED_OUT
    if ended.returncode:
        last_words = ended.stderr.strip().rpartition("\n")[2] or f"exit status {ended.returncode}"
        return trial.CRASHED._replace(problem=f"{trial.CRASHED.problem}: {last_words}")
    return Trial(**json.loads(ended.stdout.splitlines()[-1]))
