"""Files on disk: users' text, secrets and locks."""
