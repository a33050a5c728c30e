"""A generated world small enough to learn on a CPU in minutes."""
