"""`fedmast doctor`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from orchestrator.cli.cluster import SitePath
from orchestrator.cli.common import console
from orchestrator.cli.run import Device, DeviceOption
from orchestrator.cluster.jobs import JOBS, JobSpec
from slurm import variables

app = typer.Typer()


@app.command()
def doctor(
    site_path: SitePath = None,
    device: DeviceOption = Device.auto,
    wait: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="How long the trial may take.")] = 1800,
) -> None:
    """Show what this machine and site offer. With --site, prove the profile by a short job."""
    from slurm.site import read

    site = read(site_path) if site_path else None

    from orchestrator.cluster.doctor import Finding, examine, prove

    out = console()

    def show(finding: Finding) -> None:
        out.print(Text(f"{finding.topic:15}{finding.text}", "" if finding.good else "red"), soft_wrap=True)

    good = True
    for finding in examine():
        show(finding)
        good = good and finding.good
    if site:
        # Here rather than in TMPDIR, which the nodes cannot see.
        folder = Path(tempfile.mkdtemp(prefix="fedmast-trial-", dir=Path.cwd()))
        spec = JobSpec(device=device.value, sbatch_defaults=variables.sbatch_defaults())
        good = False
        try:
            trial = prove(site, spec, folder, patience=wait, report=lambda line: show(Finding("", line)))
            show(trial)
            good = trial.good
        finally:
            if good or not (folder / JOBS).exists():
                shutil.rmtree(folder)
            else:
                out.print(f"Its scripts and logs are in {folder}", soft_wrap=True)
    raise typer.Exit(0 if good else 1)
