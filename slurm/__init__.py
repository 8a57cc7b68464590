"""Site profiles, batch scripts and the Slurm commands."""
