"""Write stored/ with the code of version 0.1.0: `python -m tests.release.make`."""

import json
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from tests.release.commits import EVERY, HERE, RELEASE, REPOSITORY, fedmast, python, unpack
from tests.release.slurm_stand_in import path_with_stand_ins

STORED = HERE / "stored"
GRID = HERE / "grid.toml"
EXAMPLE = STORED / "examples" / "mine.toml"

INTERRUPTED = [("lga", "fedmast"), ("lga", "fedmast-plus"), ("3dfed", "fedavg")]
LAST_ROUND = 8
"""Of the interrupted runs. By then FedMAST's trajectories, momenta and drifts all count."""
LAST_EPOCH = 4
"""Of the interrupted pretraining, which only the run without an attack needs."""


def ids_of(plan: dict) -> dict[str, dict[str, str]]:
    """The labels of each run and piece of shared work, by id, from what `plan --json` prints."""
    return {run["id"]: run["labels"] for run in plan["runs"] + plan["shared"]}


def _part_of_grid(folder: Path, matrix: str) -> Path:
    """The grid with only that matrix."""
    settings = GRID.read_text().partition("[[matrix]]")[0].replace('"stored/', f'"{STORED}/')
    path = folder / GRID.name
    path.write_text(f"{settings}[matrix]\n{matrix}\n")
    return path


def _store_results(release: Path, scratch: Path) -> None:
    cache = STORED / "cache"
    options = ["--no-ray", "--device", "cpu", "--out", STORED / "results"]

    def interrupt(kind: str, after: int, matrix: str) -> None:
        command = [HERE / "interrupt.py", kind, str(after), "run", _part_of_grid(scratch, matrix), *options]
        python(release, cache, *command, status=128 + signal.SIGTERM)

    _, finished, *_, pretraining = GRID.read_text().split("[[matrix]]")
    fedmast(release, cache, "run", _part_of_grid(scratch, finished), *options)
    fedmast(release, cache, "merge", STORED / "results", "--out", STORED / "merged")
    for attack, defense in INTERRUPTED:
        interrupt("run", LAST_ROUND, f"attack = '{attack}'\ndefense = '{defense}'")
    interrupt("pretraining", LAST_EPOCH, pretraining)

    os.environ["PATH"] = path_with_stand_ins(scratch / "bin")
    fedmast(release, cache, "submit", GRID, "--out", STORED / "results")
    for script in STORED.glob("results/jobs/*.sh"):
        script.unlink()  # it holds this machine's paths, and nothing reads it again


def _store_unbroken(release: Path, scratch: Path) -> None:
    """The rows that the interrupted runs would have had. Of the updates, only those after the interruption."""
    fedmast(release, scratch / "cache", "run", GRID, "--no-ray", "--device", "cpu", "--out", scratch / "unbroken")
    interrupted = {path.parent.name for path in STORED.glob("results/runs/*/checkpoint.safetensors")}
    for folder in scratch.glob("unbroken/runs/*"):
        if (STORED / "results" / "runs" / folder.name / "model.safetensors").exists():
            continue
        (STORED / "unbroken" / folder.name).mkdir(parents=True)
        shutil.copy(folder / "rounds.parquet", STORED / "unbroken" / folder.name)
        if folder.name in interrupted:
            later = pq.read_table(folder / "updates.parquet", filters=[("round", ">", LAST_ROUND)])
            pq.write_table(later, STORED / "unbroken" / folder.name / "updates.parquet", store_schema=False)


def _store_ids(release: Path, scratch: Path) -> None:
    ids = {}
    for grid in (EVERY, EXAMPLE):
        ids[grid.name] = ids_of(json.loads(fedmast(release, scratch / "cache", "plan", grid, "--json")))
    (STORED / "ids.json").write_text(json.dumps(ids, indent=1) + "\n")


def _check_nothing_names_this_machine(scratch: Path) -> None:
    for path in STORED.rglob("*.*"):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += repr(pq.read_table(path).to_pydict()).encode()
        for word in (str(REPOSITORY), str(scratch), f'"{socket.gethostname()}"'):
            assert word.encode() not in content, f"{path} holds {word}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        release = unpack(RELEASE, scratch / "release")
        shutil.rmtree(STORED, ignore_errors=True)
        EXAMPLE.parent.mkdir(parents=True)
        for example in ("mine.py", "mine.toml"):
            shutil.copy(release / "docs" / "examples" / example, EXAMPLE.parent)
        _store_results(release, scratch)
        _store_unbroken(release, scratch)
        _store_ids(release, scratch)
        _check_nothing_names_this_machine(scratch)


if __name__ == "__main__":
    main()
