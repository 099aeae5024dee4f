"""Whose turn it is: the order, tenants' shares and quotas, and dependencies."""
