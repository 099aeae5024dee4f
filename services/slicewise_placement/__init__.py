"""Placement: owns a pool. It queues, sizes, places, repartitions and restarts."""
