"""Slurm's commands as a few lines of shell, so that no real cluster is asked."""

import os
from pathlib import Path

_SCRIPTS = {
    "sbatch": "echo 7",
    "scontrol": "echo 'MaxArraySize = 1001'",
    # Lists $QUEUED_JOB, if that is set, in the format that it is asked for.
    "squeue": r"""
[ -n "$QUEUED_JOB" ] || exit 0
for word; do
    case $word in *%i*) echo "$word" | sed "s/^-[^%]*//; s/%i/7/; s/%j/$QUEUED_JOB/; s/%T/PENDING/; s/%r/None/";; esac
done
""",
}


def path_with_stand_ins(folder: Path) -> str:
    """A value for `PATH`. The commands are written to `folder`."""
    folder.mkdir()
    for name, script in _SCRIPTS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
