"""A Slurm cluster's history as a workload: `sacct` reads it, `history` models it, `recorded` scores it."""
