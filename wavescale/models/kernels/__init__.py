"""Compiled forms of the layers: Triton on a GPU, Numba on a CPU. See `models.fusion`."""
