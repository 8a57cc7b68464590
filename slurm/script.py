"""From a profile and a piece of work to a batch script."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from slurm.errors import SlurmError
from slurm.site import OPTION_OF, Site, one_line, seconds

TEMPLATE = "job.sh.j2"
DEFAULT_CPUS = 4
WARNING = 120
"""Seconds before its time limit at which a job is signalled, unless that is over a quarter of the limit."""


@dataclass(frozen=True)
class Batch:
    name: str
    purpose: str
    """A sentence for whoever reads the script."""
    command: Sequence[str]
    logs: Path
    """An absolute folder."""
    environment: Mapping[str, str] = field(default_factory=dict)
    nodes: int = 1
    tasks: int = 1
    """More than one makes an array."""
    light: bool = False
    """It needs no GPU, and takes the profile's `tables` options."""
    needs: Sequence[str] = ()
    """Jobs that must succeed first."""
    after: Sequence[str] = ()
    """Jobs that must end first, in any way."""

    @property
    def dependency(self) -> str:
        kinds = {"afterok": self.needs, "afterany": self.after}
        return ",".join(":".join([kind, *jobs]) for kind, jobs in kinds.items() if jobs)


def _resources(site: Site, light: bool) -> dict[str, str | int | bool | None]:
    options = {option: getattr(site, key) for key, option in OPTION_OF.items()}
    options["gres"] = f"gpu:{site.gpus}" if site.gpus and int(site.gpus.rpartition(":")[2]) else None
    options |= site.sbatch
    if light:
        options = {name: value for name, value in options.items() if not re.search("gpu|gres|exclusive", name)}
        options |= {"cpus-per-task": min(site.cpus or DEFAULT_CPUS, DEFAULT_CPUS)} | site.tables
    elif not any(options.get(name) for name in ("cpus-per-task", "cpus-per-gpu", "exclusive")):
        options["cpus-per-task"] = DEFAULT_CPUS
    return options


def _log(batch: Batch) -> str:
    try:
        if "\\" in one_line(str(batch.logs)):
            raise ValueError("it must not hold a backslash")  # one turns off %j, and is dropped from the name
    except ValueError as error:
        raise SlurmError(f"Slurm cannot write logs to {str(batch.logs)!r}: {error}") from None
    return f"{str(batch.logs / batch.name).replace('%', '%%')}-{'%A_%a' if batch.tasks > 1 else '%j'}.log"


def options(site: Site, batch: Batch) -> dict[str, str | bool]:
    """The job's sbatch options, by their long names."""
    resources = _resources(site, batch.light)
    limit = seconds(str(resources["time"] or 0))
    ours = {
        "nodes": batch.nodes,
        "ntasks-per-node": 1,
        "array": batch.tasks > 1 and f"0-{batch.tasks - 1}",
        "dependency": batch.dependency,
        "kill-on-invalid-dep": bool(batch.dependency) and "yes",
        "output": _log(batch),
        "open-mode": "append",
        "requeue": resources.get("requeue", not resources.get("no-requeue")),
        "signal": resources.get("signal", f"B:USR1@{min(WARNING, limit // 4) if limit else WARNING}"),
    }
    merged = {"job-name": batch.name} | resources | ours
    return {name: value is True or str(value) for name, value in merged.items() if value}


def _directive(name: str, value: str | bool) -> str:
    """sbatch has its own quoting: `#` starts a comment, and `\\` escapes within any quotes."""
    if not isinstance(value, str):
        return f"--{name}"
    plain = re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII)
    return f"--{name}={value}" if plain else '--{}="{}"'.format(name, re.sub(r'(["\\])', r"\\\1", value))


def render(site: Site, batch: Batch) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("slurm"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["quote"] = lambda value: shlex.quote(str(value))
    command = shlex.join(batch.command)
    values = {
        "directives": [_directive(*option) for option in options(site, batch).items()],
        "setup": "\n".join(site.setup).strip("\n"),
        "environment": batch.environment,
        "command": command,
        "job": batch,
        "site": site,
    }
    try:
        own = site.template and Path(site.template).read_text("utf-8-sig")
        script = (jinja.get_template(TEMPLATE) if own is None else jinja.from_string(own)).render(values)
    except jinja2.TemplateSyntaxError as error:
        raise SlurmError(f"{site.template}, line {error.lineno}: {error.message}") from None
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        raise SlurmError(f"{site.template}: {error}; a template can use {', '.join(values)}") from None
    if not script.startswith("#!") or command not in script:
        raise SlurmError(f"{site.template}: a template must start with #! and run {{{{ command }}}}")
    return script
