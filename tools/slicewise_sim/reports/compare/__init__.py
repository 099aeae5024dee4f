"""Several runs of one workload side by side, as a table and as an HTML report."""
