"""The backend that reads and writes the bus itself. A gateway answers its callers through it too."""
