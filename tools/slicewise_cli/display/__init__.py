"""Jobs, nodes and tenants as a terminal shows them."""
