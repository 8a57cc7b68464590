"""Data sets: what we know of them, how they get into the cache, and how they are shared out."""
