"""The backend that calls a gateway."""
