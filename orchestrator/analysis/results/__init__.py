"""Reading and merging result folders."""
