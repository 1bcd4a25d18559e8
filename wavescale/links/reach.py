"""How much of the graph a pair's channels take in."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Reach:
    """It follows from the graph's size alone, so that no result depends on the machine."""

    rank: int
    """Leading eigenvectors that are kept."""
    similar: int
    """Tails that are listed as similar to each tail."""
    peers: int
    """Heads like a head, whose tails count for it."""
    scan: int
    """Paths of two hops that are followed from a node. More are sampled."""
    candidates: int
    """Tails that are scored for a head."""

    @classmethod
    def of(cls, nodes: int, first_tail: int) -> Self:
        """Within one type, eigenvectors add little to the short walks."""
        largest = max(first_tail, tails := nodes - first_tail)
        rank = min(max(_power_below((1 << 25) // largest), 128), 512, _power_below(tails // 4))
        is_large = largest > 1 << 18
        return cls(
            rank=max(rank * bool(first_tail), 64),
            similar=min(128 if is_large else 256, tails),
            peers=64 if is_large else 128,
            scan=min(max((1 << 32) // largest, 1 << 13), 1 << 16),
            candidates=256 if largest > 1 << 16 else 160,
        )


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
