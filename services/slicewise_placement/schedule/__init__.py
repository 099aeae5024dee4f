"""The pass over the queue, and the searches for a place. They return plans."""
