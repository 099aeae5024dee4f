"""A job's phases, and the only code that changes them."""
