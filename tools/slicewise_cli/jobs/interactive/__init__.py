"""`slicewise run`. `relay` and `jupyter` are sent to the node, and import nothing of slicewise."""
