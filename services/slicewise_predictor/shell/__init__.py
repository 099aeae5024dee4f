"""The service around the core: Faust on Kafka, and a plain loop on the embedded bus."""
