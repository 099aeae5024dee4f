"""The commands that run services, and what hosts services in a process."""
