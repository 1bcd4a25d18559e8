"""Scripts that measure Wavescale, each run as `python -m benchmarks.NAME`."""
