"""The commands that show and manage a cluster."""
