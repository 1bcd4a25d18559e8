"""A benchmark's results beside their targets, as lines that can be picked out of its output."""

MARK = "[result] "
MISSED = "MISSED"


def print_result(text: str) -> None:
    print(f"{MARK}{text}\n", end="", flush=True)  # One write, since others share the log.


def print_ratio(work: str, baseline: float, ours: float, target: float | None = None) -> None:
    """The baseline's seconds over ours, against the ratio aimed for."""
    ratio = baseline / ours
    text = f"{work}: baseline {baseline:.4g} s, wavescale {ours:.4g} s, {ratio:.2f}x"
    print_result(text + (_verdict(f"target {target:g}x", ratio >= target) if target else ""))


def print_limit(what: str, value: float, limit: float) -> bool:
    """Also returns whether the limit is kept."""
    print_result(f"{what}: {value:.3g}{_verdict(f'at most {limit:.3g}', value <= limit)}")
    return value <= limit


def print_floor(what: str, value: float, floor: float) -> None:
    print_result(f"{what}: {value:.3g}{_verdict(f'at least {floor:.3g}', value >= floor)}")


def _verdict(target: str, met: bool) -> str:
    return f" ({target}, {'met' if met else MISSED})"
