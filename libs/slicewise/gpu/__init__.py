"""GPUs: their MIG geometry, and the back ends that cut and measure them."""
