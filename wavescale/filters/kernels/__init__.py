"""The hop for each device: Numba on a CPU; Triton, or plain PyTorch, on a GPU."""
