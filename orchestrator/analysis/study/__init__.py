"""What some runs show: which belong together, their figures, and which may be compared."""
