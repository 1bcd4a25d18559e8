"""From what size on a graph goes through Numba's kernels.

Loading Numba takes half a second, and compiling a kernel as long again. A smaller graph takes
plain code, which gives the same bits, and the modules of kernels are imported only when needed.
"""

FEWEST_NODES, FEWEST_EDGES = 1 << 18, 1 << 21


def repays_numba(nodes: int, edges: int = 0) -> bool:
    """Whether work on this many nodes, or this many edges, is enough."""
    return nodes >= FEWEST_NODES or edges >= FEWEST_EDGES
