"""Turns Slurm's batch scripts into jobs, for `submit`."""
