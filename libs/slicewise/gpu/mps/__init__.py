"""GPUs without MIG, shared in eighths through CUDA's Multi-Process Service."""
