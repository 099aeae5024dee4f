"""The commands that work on files: they estimate, simulate and replay."""
