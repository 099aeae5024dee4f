"""What the pool does on each event of its inbox."""
