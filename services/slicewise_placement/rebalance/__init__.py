"""Plans that touch running jobs: restart, move and preempt."""
