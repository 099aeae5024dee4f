"""Connects the core to the bus, the node and the executors. Start reading at `agent.py`."""
