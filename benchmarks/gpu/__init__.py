"""First contact with a GPU: whether the results are right, and then how fast they come. See docs/gpu.md."""
