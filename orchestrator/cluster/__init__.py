"""Grids on Slurm: submission, what a job does, the cost estimate and the doctor."""
