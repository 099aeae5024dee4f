"""How much of a GPU a job is given."""
