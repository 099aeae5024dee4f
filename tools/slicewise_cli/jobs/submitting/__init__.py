"""From flags, job files and sbatch scripts to requests on the bus."""
