"""The node agent: cuts slices, runs jobs on them, and reports what they use."""
