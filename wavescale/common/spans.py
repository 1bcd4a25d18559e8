"""Cutting a count into consecutive ranges."""


def spans(total: int, size: int) -> list[range]:
    return [range(start, min(start + size, total)) for start in range(0, total, size)]
