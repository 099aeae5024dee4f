"""Real GPUs, through NVIDIA's management library. `gpu.py` has the entry point, `open_gpus`."""
