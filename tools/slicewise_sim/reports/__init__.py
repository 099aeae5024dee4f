"""What a run gives: its schedule, its figures, and comparisons of runs."""
