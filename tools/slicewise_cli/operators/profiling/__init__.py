"""What `slicewise profile` does: measures GPUs through the scheduler, and reports their slowdowns."""
