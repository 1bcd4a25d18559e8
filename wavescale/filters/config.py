"""Which channels the filter bank makes."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations

from wavescale.common.options import option, require, require_choice

WALKS = {"column": 1.0, "row": 0.0, "symmetric": 0.5}
"""The exponent p for which each walk is `Dᵖ (D⁻¹ W) D⁻ᵖ`."""

MAX_SCALES = 10
MAX_FOURIER_NODES = 10_000


class ChannelKind(StrEnum):
    """What a channel shows of a node. Models attend to the modulus of a band-pass channel."""

    LOW_PASS = "low-pass"
    BAND_PASS = "band-pass"
    OWN = "own features"


@dataclass
class BankConfig:
    low: int = option(3, "Low-pass channels low1 … lowR: powers of GCN's operator.")
    scales: int = option(3, "Wavelets psi0 … psiK and the remainder phi; they reach 2^K hops.")
    walk: str = option("column", "The wavelets' walk: column (the paper's), row or symmetric.")
    dtype: str = option("float16", "Stored precision: float16 or float32.")
    directed: int = option(0, "Channels in1 … inR and out1 … outR: means over in- and out-edges.")
    second_order: bool = option(False, "Add the channels psiJ_K = Ψ_K |Ψ_J x| for all J < K.")

    def __post_init__(self) -> None:
        require("bank.low", self.low, self.low >= 0, "0 or more")
        require("bank.scales", self.scales, 0 <= self.scales <= MAX_SCALES, f"0 to {MAX_SCALES}")
        require_choice("bank.walk", self.walk, WALKS)
        require_choice("bank.dtype", self.dtype, ("float16", "float32"))
        require("bank.directed", self.directed, self.directed >= 0, "0 or more")

    @property
    def channels(self) -> list[str]:
        """Every channel's name, in the order in which `apply_bank` yields them."""
        return list(self.kinds)

    @property
    def kinds(self) -> dict[str, ChannelKind]:
        low, band = ChannelKind.LOW_PASS, ChannelKind.BAND_PASS
        *wavelets, remainder = self.wavelets
        return {
            "x": ChannelKind.OWN,
            **dict.fromkeys(numbered("low", self.low), low),
            **dict.fromkeys(wavelets, band),
            remainder: low,
            **dict.fromkeys(numbered("in", self.directed) + numbered("out", self.directed), low),
            **dict.fromkeys(map(path_channel, self.second_order_paths), band),
        }

    @property
    def wavelets(self) -> list[str]:
        """The channels that sum to `x`."""
        return [*(path_channel((k,)) for k in range(self.scales + 1)), "phi"]

    @property
    def second_order_paths(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.scales + 1), 2)) if self.second_order else []


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{power}" for power in range(1, count + 1)]


def path_channel(path: tuple[int, ...]) -> str:
    """The channel of a scattering path: `psi2` for (2,), `psi1_3` for (1, 3)."""
    return "psi" + "_".join(map(str, path))
