"""The ways to run a job. `base.py` has the interface, and says how to add one."""
