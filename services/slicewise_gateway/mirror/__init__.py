"""The cluster's published state, in memory."""
