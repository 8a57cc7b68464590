"""From a profile and a piece of work to a batch script."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from slurm.errors import SlurmError
from slurm.options import concerns_gpus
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


def _resources(site: Site, batch: Batch) -> dict[str, str | int | bool | None]:
    """The options that come from the profile. Those that it leaves to the site are None."""
    options = {option: getattr(site, key) for key, option in OPTION_OF.items()}
    options["gres"] = _gres(site.gpus)
    options |= site.sbatch
    if batch.light:
        options = {name: value for name, value in options.items() if not concerns_gpus(name, value)}
        options["exclusive"] = False
        options["cpus-per-task"] = min(site.cpus or DEFAULT_CPUS, DEFAULT_CPUS)
        return options | site.tables
    if "gpus" in options and batch.nodes < site.nodes_per_job:
        options["gpus"] = _gpus_of_one_node(str(options["gpus"]), site.nodes_per_job)
    if not any(options.get(name) for name in ("cpus-per-task", "cpus-per-gpu", "exclusive")):
        options["cpus-per-task"] = DEFAULT_CPUS
    return options


def _gres(gpus: str | None) -> str | None:
    if gpus is None or int(gpus.rpartition(":")[2]) == 0:
        return None
    return f"gpu:{gpus}"


def _gpus_of_one_node(total: str, nodes: int) -> str:
    """`--gpus` counts over the whole job, and no single node may have that many."""
    kind, colon, count = total.rpartition(":")
    if not count.isdecimal():
        return total
    return f"{kind}{colon}{math.ceil(int(count) / nodes)}"


def warning_seconds(site: Site, batch: Batch) -> int:
    """How long before its time limit the job is signalled."""
    resources = _resources(site, batch)
    if "signal" in resources:
        return int(str(resources["signal"]).rpartition("@")[2])
    limit = seconds(str(resources["time"] or 0))
    return min(WARNING, limit // 4) if limit else WARNING


def _log(batch: Batch) -> str:
    try:
        if "\\" in one_line(str(batch.logs)):
            raise ValueError("it must not hold a backslash")  # one turns off %j, and is dropped from the name
    except ValueError as error:
        raise SlurmError(f"Slurm cannot write logs to {str(batch.logs)!r}: {error}") from None
    stem = str(batch.logs / batch.name).replace("%", "%%")
    job_id = "%A_%a" if batch.tasks > 1 else "%j"
    return f"{stem}-{job_id}.log"


def options(site: Site, batch: Batch) -> dict[str, str | bool]:
    """The job's sbatch options, by their long names. `True` is one without a value, and `False` one to leave out."""
    chosen = {"job-name": batch.name} | _resources(site, batch)
    chosen |= {"nodes": batch.nodes, "ntasks-per-node": 1}
    if batch.tasks > 1:
        chosen["array"] = f"0-{batch.tasks - 1}"
    if batch.dependency:
        chosen |= {"dependency": batch.dependency, "kill-on-invalid-dep": "yes"}
    chosen |= {"output": _log(batch), "open-mode": "append"}
    chosen.setdefault("requeue", not chosen.get("no-requeue"))
    chosen["signal"] = f"B:USR1@{warning_seconds(site, batch)}"
    given = {name: value for name, value in chosen.items() if value not in (None, "")}
    return {name: value if isinstance(value, bool) else str(value) for name, value in given.items()}


def _directive(name: str, value: str | bool) -> str:
    """sbatch has its own quoting: `#` starts a comment, and `\\` escapes within any quotes."""
    if not isinstance(value, str):
        return f"--{name}"
    if re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        return f"--{name}={value}"
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'--{name}="{escaped}"'


def _template(site: Site) -> jinja2.Template:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("slurm"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["quote"] = lambda value: shlex.quote(str(value))
    if site.template is None:
        return jinja.get_template(TEMPLATE)
    return jinja.from_string(Path(site.template).read_text("utf-8-sig"))


def render(site: Site, batch: Batch) -> str:
    """The text of the batch script."""
    command = shlex.join(batch.command)
    values = {
        "directives": [_directive(name, value) for name, value in options(site, batch).items() if value],
        "setup": "\n".join(site.setup).strip("\n"),
        "environment": batch.environment,
        "command": command,
        "job": batch,
        "site": site,
    }
    try:
        script = _template(site).render(values)
    except jinja2.TemplateSyntaxError as error:
        raise SlurmError(f"{site.template}, line {error.lineno}: {error.message}") from None
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        raise SlurmError(f"{site.template}: {error}; a template can use {', '.join(values)}") from None
    if not script.startswith("#!") or command not in script:
        raise SlurmError(f"{site.template}: a template must start with #! and run {{{{ command }}}}")
    return script
