"""Cutting a count into consecutive ranges."""


def spans(total: int, size: int) -> list[range]:
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def slices(total: int, size: int) -> list[slice]:
    """The same, for indexing."""
    return [slice(span.start, span.stop) for span in spans(total, size)]
