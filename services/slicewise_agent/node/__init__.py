"""The machine that the agent runs on: its GPUs, users, control groups, disks and journal."""
