"""Pure functions: memory need, speed on a slice, remaining time, and the cost of a restart."""
