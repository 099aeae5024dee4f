"""The agent's decisions: commands and observations in, instructions and events out. No I/O and no clock."""

from slicewise_agent.core.agent import AgentCore

__all__ = ["AgentCore"]
