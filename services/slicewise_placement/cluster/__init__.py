"""Nodes and GPUs, what is allocated on them, and which places could hold a job."""
