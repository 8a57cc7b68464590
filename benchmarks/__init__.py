"""Speed and memory, measured. `python -m benchmarks` prints the figures of docs/measurements.md."""
