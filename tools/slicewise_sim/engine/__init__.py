"""The virtual clock, and the modelled nodes and jobs that run on it."""
