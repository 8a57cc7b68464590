"""Keeping a grid that is submitted again away from the nodes on which its jobs found no usable GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from orchestrator.cluster.jobs import JobRecord
from orchestrator.cluster.launching import batch_for
from slurm import calling, commands, script
from slurm.errors import NoAnswerError, SlurmError
from slurm.site import Site


def noted(records: Sequence[JobRecord]) -> list[str]:
    """Each is a node's name, or a list such as `node[1-4]`."""
    return sorted({note.bad_nodes for record in records for note in record.notes().values() if note.bad_nodes})


def avoiding(site: Site, records: Sequence[JobRecord]) -> Site:
    """The profile with those jobs' bad nodes excluded too, unless Slurm would then have none to give."""
    nodes = noted(records)
    if not nodes:
        return site
    excluded_before = site.sbatch.get("exclude", False)
    excluded = ",".join([str(excluded_before), *nodes] if excluded_before else nodes)
    # The tables job needs no GPU, and keeps what it had.
    changes = {"sbatch": site.sbatch | {"exclude": excluded}, "tables": {"exclude": excluded_before} | site.tables}
    narrowed = site.model_copy(update=changes)
    batch = replace(batch_for(JobRecord.new(records[0].results, "runs", submission=0)), nodes=site.nodes_per_job)
    try:
        calling.retrying(partial(commands.rehearse, script.options(narrowed, batch)))
    except NoAnswerError:
        raise
    except SlurmError as refusal:
        calling.say(f"Slurm cannot do without {', '.join(nodes)}, so the jobs may land there again. {refusal}")
        return site
    calling.say(f"Leaving out {', '.join(nodes)}, where no GPU was usable.")
    return narrowed
