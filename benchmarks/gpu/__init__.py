"""The GPU tests and benchmarks, as `make gpu` runs them."""
