"""Fixtures for users' own tests. pytest loads this in every run, so it imports little."""
