"""The limits on threads, files and memory that keep Ray from starting. Ray itself then hangs, or exits in silence."""

import os
import re
import resource
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

LEAST_THREADS = 170
"""Of Ray with one client actor and one aggregator, on two cores. Each further actor or core adds about 20."""
LEAST_OPEN_FILES = 64
_STACKS = 256 << 20
"""Bytes of address space for the threads that Ray adds to a process."""
_ULIMITS = {
    resource.RLIMIT_NPROC: ("ulimit -u", 1),
    resource.RLIMIT_NOFILE: ("ulimit -n", 1),
    resource.RLIMIT_AS: ("ulimit -v", 1024),
    resource.RLIMIT_DATA: ("ulimit -d", 1024),
    resource.RLIMIT_FSIZE: ("ulimit -f", 1024),
}
"""Each limit's name in the shell, and the unit in which the shell counts it."""
_SYMPTOMS = {
    "threads": r"(what\(\):|Errno 11\]).*Resource temporarily unavailable|can't start new thread|pthread_create",
    "open files": r"Too many open files",
    "memory": r"mmap failed|std::bad_alloc|Cannot allocate memory|MemoryError",
}
_REMEDY = "Raise a limit that is too low, or use `run --no-ray`. Slurm jobs inherit the limits of the submitting shell."
_CGROUPS = Path("/sys/fs/cgroup")
_TAIL = 64 << 10
"""Bytes at the end of a log that are searched."""


def raise_soft_limits() -> None:
    """On threads and open files, as far as the hard ones allow. Ray's processes inherit them."""
    for kind in (resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE):
        _, hard = resource.getrlimit(kind)
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (hard, hard))


def _limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def _named(kind: int) -> str:
    """Such as `ulimit -u is 150`."""
    name, unit = _ULIMITS[kind]
    return f"{name} is {(_limit(kind) or 0) // unit}"


def _cgroup_task_limits() -> list[tuple[int, int]]:
    """The most threads, and those in use, of each control group around this process that limits them."""
    found = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers not in ("", "pids"):
                continue
            group = Path(path.lstrip("/"))
            for folder in (_CGROUPS / controllers / each for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # an unlimited one holds "max"
                    found.append((int((folder / "pids.max").read_text()), int((folder / "pids.current").read_text())))
    return found


def _users_threads() -> int:
    """On this machine: `ulimit -u` counts those of all the user's processes."""
    processes = [process.info for process in psutil.process_iter(["uids", "num_threads"])]
    return sum(each["num_threads"] or 0 for each in processes if each["uids"] and each["uids"].real == os.getuid())


def _thread_shortage() -> str | None:
    bounds = [(f"the control group's pids.max is {most}", most, used) for most, used in _cgroup_task_limits()]
    most = _limit(resource.RLIMIT_NPROC)
    if most is not None and os.getuid() != 0:  # it does not bind root
        bounds.append((_named(resource.RLIMIT_NPROC), most, _users_threads()))
    for limit, most, used in bounds:
        if most - used < LEAST_THREADS:
            return f"Ray needs at least {LEAST_THREADS} threads, but {limit}, with {used} in use"
    return None


def _size_shortage(store: int) -> str | None:
    """The object store is a file, and every process maps all of it."""
    needs = {
        resource.RLIMIT_NOFILE: (LEAST_OPEN_FILES, "open files"),
        resource.RLIMIT_FSIZE: (store, "KiB for the file of its object store"),
        resource.RLIMIT_AS: (store + _STACKS + psutil.Process().memory_info().vms, "KiB of address space"),
    }
    for kind, (needed, what) in needs.items():
        limit = _limit(kind)
        if limit is not None and limit < needed:
            _, unit = _ULIMITS[kind]
            return f"Ray needs at least {needed // unit} {what}, but {_named(kind)}"
    return None


def shortage(store: int) -> str | None:
    """A message, if a limit is surely too low for Ray with an object store of that many bytes."""
    found = _thread_shortage() or _size_shortage(store)
    return f"{found}. {_REMEDY}" if found else None


def in_force() -> str:
    """Each limit that is set, with its value."""
    named = [_named(kind) for kind in _ULIMITS if _limit(kind) is not None]
    named += [f"the control group's pids.max is {most}" for most, _ in _cgroup_task_limits()]
    return ", ".join(named) or "none"


def explained(failure: str) -> str:
    """A message on a failure of Ray whose cause may be a limit."""
    return f"{failure}. The limits here: {in_force()}. {_REMEDY}"


def exhausted(text: str) -> str | None:
    """What a process ran out of, if its error or log says so: `threads`, `open files` or `memory`."""
    return next((what for what, symptom in _SYMPTOMS.items() if re.search(symptom, text)), None)


def exhausted_in(logs: Iterable[Path]) -> str | None:
    """The same, from the ends of log files."""
    for log in logs:
        with suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL))
            what = exhausted(file.read().decode(errors="replace"))
            if what:
                return what
    return None
