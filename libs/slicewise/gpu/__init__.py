"""GPUs: their MIG geometry, and the back ends that partition and measure them."""
