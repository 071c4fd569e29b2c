"""Dynamic linear models on arrays."""
