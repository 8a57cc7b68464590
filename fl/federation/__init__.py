"""A whole federation. `loop.federate` runs one in this process; the Ray engine runs the same parts in actors."""
