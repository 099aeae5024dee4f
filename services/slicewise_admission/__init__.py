"""Admission: checks each request, and hands it to its pool."""
