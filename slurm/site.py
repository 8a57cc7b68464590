"""A site profile: what jobs ask of one cluster."""

import datetime
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from slurm.errors import SlurmError
from slurm.options import RESERVED, long_name

LARGEST_FILE = 1 << 20
OPTION_OF = {
    "partition": "partition",
    "account": "account",
    "time": "time",
    "nodes": "nodes",
    "cpus": "cpus-per-task",
    "gpus": "gres",
    "memory": "mem",
}
"""The sbatch option that each key sets."""
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", re.ASCII)


def seconds(time: str) -> int | None:
    """A time limit in any of Slurm's spellings; None if it sets no limit."""
    if time.lower() in ("unlimited", "infinite"):
        return None
    found = _TIME.fullmatch(time)
    if not found:
        raise ValueError('it must be minutes, "HH:MM:SS" or "D-HH:MM:SS"')
    days, parts = found[1], list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    if any(part > 59 for part in parts[1:]):
        raise ValueError("its minutes and seconds must be under 60")
    total = int(days or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return total or None


def one_line(text: str) -> str:
    """A directive ends at a line break, and what followed would be a command."""
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("it must not hold a line break or another control character")
    return text


def _text(value: Any) -> Any:
    """TOML reads `90` and `04:00:00` as a number and a time of day."""
    value = str(value) if type(value) in (int, datetime.time) else value
    return value.strip(" ") if isinstance(value, str) else value


def _time(text: str) -> str:
    seconds(text)
    return text


def _memory(text: str) -> str:
    found = re.fullmatch(r"(\d+) ?(?:([MGT])I?B?)?", text.upper(), re.ASCII)
    if not found:
        raise ValueError('it must be a whole number with a unit, such as "32G"')
    amount, unit = found[1], found[2] or ""
    if not unit and 0 < int(amount) < 1024:
        raise ValueError(f'Slurm would read that as megabytes; write "{amount}G"')
    return amount + unit


def _gpus(text: str) -> str:
    text = text.removeprefix("gpu:")
    if not re.fullmatch(r"([\w.-]+:)?\d+", text, re.ASCII):
        raise ValueError('it must be a count, or a type and a count such as "a100:2"')
    return text


def _option_name(key: str) -> str:
    name = long_name(key)
    profile_keys = Site.model_fields.keys() - {*OPTION_OF.values(), "gpus"}
    if name.lower().replace("-", "_") in profile_keys:
        raise ValueError("it is a key of the profile itself; move it above the first [table]")
    if name in RESERVED:
        raise ValueError("fedmast sets that option itself, or cannot work with it")
    return name


def _option_value(name: str, given: Any) -> str | bool:
    value = _text(given)
    if not isinstance(value, str | bool):
        raise ValueError("it must be text, a whole number, true or false")
    if name == "signal" and not re.fullmatch(r"B:USR1@\d+", str(value)):
        raise ValueError('it must be "B:USR1@SECONDS"; any other signal would end the job')
    if name == "time":
        seconds(str(value))
    return value if isinstance(value, bool) else one_line(value)


def _options(given: dict[str, Any]) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    for key, value in given.items():
        try:
            name = _option_name(key)
            if name in options:
                raise ValueError("it is given twice, in two spellings")
            options[name] = _option_value(name, value)
        except ValueError as error:
            raise ValueError(f"{key!r}: {error}") from None
    return options


Text = Annotated[str, Field(min_length=1), BeforeValidator(_text), AfterValidator(one_line)]
Count = Annotated[int, Field(ge=1, strict=False), BeforeValidator(lambda v: str(v) if isinstance(v, bool) else v)]
Options = Annotated[dict[str, Any], AfterValidator(_options)]


class Site(BaseModel):
    """What is unset is left to the cluster's own defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    partition: Text | None = None
    account: Text | None = None
    time: Annotated[Text, AfterValidator(_time)] | None = None
    """Of one stay on the nodes. A job that needs longer requeues itself."""
    nodes: Count | None = None
    """Of the job in `cluster` mode. In `array` mode it stands in for `max_parallel`."""
    cpus: Count | None = None
    """On each node. Unset: 4, unless `sbatch` asks for cores in another way."""
    gpus: Annotated[Text, AfterValidator(_gpus)] | None = None
    """On each node."""
    memory: Annotated[Text, AfterValidator(_memory)] | None = None
    """On each node."""
    mode: Annotated[Literal["array", "cluster"], BeforeValidator(lambda mode: str(mode).strip().lower())] = "array"
    max_parallel: Count | None = None
    """Array tasks. Unset: `nodes`, or else 4."""
    setup: Annotated[list[str], BeforeValidator(lambda lines: [lines] if isinstance(lines, str) else lines)] = []
    """Shell lines that each job runs first."""
    sbatch: Options = {}
    """Any other option. `true` gives one that takes no value, and `false` leaves one out."""
    tables: Options = {}
    """Options that differ for the last job, which otherwise asks for the same but no GPU."""
    template: Text | None = None
    """A Jinja file that replaces the batch script."""

    @model_validator(mode="after")
    def _nothing_is_set_twice(self) -> Self:
        for key, option in OPTION_OF.items():
            if option in self.sbatch and getattr(self, key) is not None:
                raise ValueError(f"{key} and [sbatch] {option} set the same thing; keep one")
        return self

    @property
    def parallel(self) -> int:
        """How many jobs may work on runs at once."""
        if self.mode == "cluster":
            return 1
        return self.max_parallel or self.nodes or 4

    @property
    def nodes_per_job(self) -> int:
        """Of a job that works on runs."""
        if self.mode == "cluster":
            return self.nodes or 1
        return 1

    @property
    def allows_requeue(self) -> bool:
        return self.sbatch.get("requeue") is not False and not self.sbatch.get("no-requeue")


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message, key = problem["msg"].removeprefix("Value error, "), str(problem["loc"][0] if problem["loc"] else "")
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}; choose from {', '.join(Site.model_fields)}. Other options go under [sbatch]"
    if key in ("sbatch", "tables"):
        return f"[{key}] {message}"
    return f"{key} = {problem['input']!r}: {message}" if key else message


def read(path: Path) -> Site:
    """`template` comes back as an absolute path; in the file it is relative to the file."""
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise ValueError("it is too large for a site profile")
        given = tomllib.loads(text)
        values = {key.lower().replace("-", "_"): value for key, value in given.items()}
        if len(values) < len(given):
            raise ValueError("a key is given twice, in two spellings")
        site = Site.model_validate(values)
    except OSError as error:
        raise SlurmError(f"cannot read the site profile {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SlurmError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SlurmError(f"{path}: it is not valid TOML: {error}") from None
    except ValueError as error:
        raise SlurmError(f"{path}: {_problem(error) if isinstance(error, ValidationError) else error}") from None
    if not site.template:
        return site
    template = path.expanduser().absolute().parent / Path(site.template).expanduser()
    if not template.is_file():
        raise SlurmError(f"{path}: template = {site.template!r}: there is no file {template}")
    return site.model_copy(update={"template": str(template)})
