"""What a pool stores, and the store that knows what has changed."""
