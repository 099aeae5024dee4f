"""What hosts a service: its logs, its health, and restarting it after an outage."""
