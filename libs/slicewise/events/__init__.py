"""Every message on the bus. These models are the only contract between services."""
