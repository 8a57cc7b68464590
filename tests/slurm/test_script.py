import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm.errors import SlurmError
from slurm.script import Batch, options, render
from slurm.site import Site

BATCH = Batch("name", "Why.", ["python", "job"], Path("/my logs/100%"), {"DATA": "/my data"})
GOLDEN = """\
#!/bin/bash
#SBATCH --job-name=name
#SBATCH --partition=gpu
#SBATCH --time=04:00:00
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:a100:2
#SBATCH --mem=32G
#SBATCH --comment="a \\"b\\" #c"
#SBATCH --contiguous
#SBATCH --ntasks-per-node=1
#SBATCH --array=0-7
#SBATCH --dependency=afterok:5,afterany:6:7
#SBATCH --kill-on-invalid-dep=yes
#SBATCH --output="/my logs/100%%/name-%A_%a.log"
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

# Why.
set -e
module load cuda
export DATA='/my data'

# `exec` lets the signal before the time limit reach the program, which then requeues this job.
exec python job
"""


def test_the_script_is_the_golden_one():
    more = {"comment": 'a "b" #c', "contiguous": True, "exclusive": False}
    site = Site(partition="gpu", time="04:00:00", gpus="a100:2", memory="32G", setup="module load cuda", sbatch=more)
    assert render(site, replace(BATCH, tasks=8, needs=["5"], after=["6", "7"])) == GOLDEN


@given(st.text(st.sampled_from("a '\"$`\\%#;&*~!{}\né")))
def test_any_text_reaches_the_program_as_it_is(text):
    echo = [sys.executable, "-Sc", "import json, os, sys; print(json.dumps([sys.argv[1], os.environ['X']]))", text]
    script = render(Site(), replace(BATCH, command=echo, environment={"X": text}))
    assert json.loads(subprocess.run(["bash", "-c", script], capture_output=True).stdout) == [text, text]


@pytest.mark.parametrize("folder", ["/a\nb", "/a\\b"])
def test_a_log_folder_that_slurm_cannot_name_is_refused(folder):
    with pytest.raises(SlurmError, match="cannot write logs to '/a"):
        render(Site(), replace(BATCH, logs=Path(folder)))


def test_the_last_job_holds_no_gpu_and_takes_its_own_options():
    site = Site(partition="gpu", gpus=4, cpus=32, sbatch={"mem-per-gpu": "9G", "qos": "q"}, tables={"partition": "cpu"})
    chosen = options(site, replace(BATCH, light=True))
    assert not {"gres", "mem-per-gpu"} & chosen.keys()
    assert (chosen["partition"], chosen["qos"], chosen["cpus-per-task"]) == ("cpu", "q", "4")


def test_a_short_job_is_not_signalled_as_it_starts():
    assert options(Site(time="2"), BATCH)["signal"] == "B:USR1@30"


def test_cores_that_are_asked_for_in_another_way_get_no_default():
    assert "cpus-per-task" not in options(Site(gpus=1, sbatch={"cpus-per-gpu": 8}), BATCH)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("#!/bin/sh\n{{ comand }}", "'comand' is undefined"),
        ("#!/bin/sh\n{% if %}", "line 2"),
        ("#!/bin/sh\ntrue", "run {{ command }}"),
        ("", "start with #!"),
    ],
)
def test_a_bad_template_is_refused_by_name(tmp_path, template, words):
    (path := tmp_path / "mine.j2").write_text(template)
    with pytest.raises(SlurmError) as refusal:
        render(Site(template=str(path)), BATCH)
    assert "mine.j2" in str(refusal.value) and words in str(refusal.value)


def test_a_template_saved_on_windows_gives_a_script_that_runs(tmp_path):
    (path := tmp_path / "mine.j2").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\nexec {{ command }}\r\n")
    assert render(Site(template=str(path)), BATCH) == "#!/bin/sh\nexec python job\n"
