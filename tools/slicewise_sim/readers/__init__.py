"""Reads workloads, logs and other files as people save them."""
