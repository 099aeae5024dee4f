"""Records a pool, and feeds recordings and logs to the cores or to a bus."""
