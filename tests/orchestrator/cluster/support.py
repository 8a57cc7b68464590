"""Driving the local Slurm cluster, and holding runs at a chosen round."""

import json
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import TINY, call, states

LOCAL_SLURM = Path(__file__).parents[2] / "local-slurm"
CLOSED = 'partition = "closed"\n'
ONE_RUN = 'defense = "fedavg"\ninit = "random"\n'
TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
UNREACHABLE = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
HANG = "sleep 600"
AS_ANOTHER_USER = "setpriv --reuid=65534 --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override"
"""Put before a command, it runs that as `nobody`, who can still open the test's files."""

PLUGINS = '''
import ctypes, json, os, socket, time
from pathlib import Path

from attacks.neurotoxin import Neurotoxin
from orchestrator.engine import stalls

if "QUICK_STALLS" in os.environ:
    stalls.SHORTEST_STALL, stalls.TIMES_THE_LONGEST, stalls.LOOK_EVERY = 2, 0, 0.5


class Gated(Neurotoxin):
    """It says where it runs, and waits at the round that a file names."""

    epochs: int = 1

    def craft(self, attacker):
        if gate := os.environ.get("GATE"):
            import ray

            seat = {
                "host": socket.gethostname(),
                "round": attacker.round,
                "share": ray.get_runtime_context().get_assigned_resources(),
                "devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
                "cores": sorted(os.sched_getaffinity(0)),
                "home": os.environ["HOME"],
                "token": os.environ.get("RAY_AUTH_TOKEN"),
            }
            with open(f"{gate}.seen", "a") as seen:
                print(json.dumps(seat), file=seen)
            while attacker.round >= int(Path(gate).read_text() or 0):
                time.sleep(0.1)
        return super().craft(attacker)


class Crashing(Gated):
    """It segfaults for as long as the gate holds a round."""

    def craft(self, attacker):
        if attacker.round == 2 and Path(os.environ["GATE"]).read_text() != "99":
            ctypes.string_at(0)
        return Neurotoxin.craft(self, attacker)


class Broken(Neurotoxin):
    def craft(self, attacker):
        raise ValueError("it always fails")
'''


def write_grid(folder, matrix, name="grid.toml"):
    (folder / "mine.py").write_text(PLUGINS)
    (folder / name).write_text(f"{TINY}\n[matrix]\n{matrix}")
    return folder / name


def write_site(text, name="site.toml"):
    Path(name).write_text(text)
    return name


def until(condition, what, patience=240):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.25)
    return result


def succeed(*args):
    done = call(*args)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def state_set(results):
    return {run["state"] for run in states(results)}


def logged(results):
    return "".join(path.read_text() for path in sorted(Path(results).glob("logs/*")))


class Wrappers:
    """Scripts to put on the PATH in front of Slurm's commands, which are on `path`."""

    def __init__(self, folder, path):
        self.folder, self._path = folder, path
        folder.mkdir()
        self.setup = f"setup = 'export PATH={folder}:$PATH'\n"
        """A line for a profile."""

    def wrap(self, command, *first, then='exec "$real" "$@"', only=""):
        """The first calls run the shell code in `first`, in turn. With `only`, just the calls with that word count."""
        calls = self.folder / f"{command}.calls"
        calls.write_text("")
        lines = [
            "#!/bin/sh",
            f"real={shlex.quote(shutil.which(command, path=self._path))}",
            f'case "$*" in *{only}*) ;; *) exec "$real" "$@" ;; esac',
            f'echo "$*" >> {calls}',
            f"case $(wc -l < {calls}) in",
            *(f"{number}) {code} ;;" for number, code in enumerate(first, start=1)),
            f"*) {then} ;;",
            "esac",
        ]
        (self.folder / command).write_text("\n".join(lines))
        (self.folder / command).chmod(0o755)

    def calls(self, command):
        return (self.folder / f"{command}.calls").read_text().splitlines()


@dataclass
class Gate:
    path: Path

    def hold_at(self, round):
        self.path.write_text(str(round))

    def seen(self):
        with suppress(FileNotFoundError):
            return [json.loads(line) for line in Path(f"{self.path}.seen").read_text().splitlines()]
        return []

    def advance_to(self, round, attackers):
        """Returns once that many attackers wait at that round."""
        self.hold_at(round)
        until(lambda: sum(seat["round"] == round for seat in self.seen()) >= attackers, f"round {round}")


@dataclass
class Cluster:
    folder: Path
    path: str
    """The PATH on which Slurm's own commands are."""

    @property
    def login(self):
        """Put before a command, it runs that on the login node."""
        return ["env", f"PATH={self.path}", str(LOCAL_SLURM), "exec", str(self.folder)]

    def run(self, *command):
        return subprocess.run([*self.login, *command], capture_output=True, text=True, check=True).stdout

    def queue(self, stage="", format="%i"):
        lines = self.run("squeue", "--noheader", "--array", "--sort=i", f"--format=%j {format}").splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith(f"fedmast-{stage}")]

    def sizes(self):
        """The tasks in the queue, for each stage."""
        return [len(self.queue(stage)) for stage in ("shared", "runs", "tables")]

    def drain(self):
        until(lambda: not self.queue(), "an empty queue")

    def processes(self, part="", **environment):
        """Those of the cluster with that in their command line, and with those variables."""
        found = []
        for process in psutil.Process(int((self.folder / "init.pid").read_text().split()[0])).children(recursive=True):
            with suppress(psutil.Error):
                if part in " ".join(process.cmdline()) and environment.items() <= process.environ().items():
                    found.append(process)
        return found
