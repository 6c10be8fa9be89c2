"""Which sources a rehearsal holds out."""


def evenly_spaced(count: int, sources: int) -> list[int]:
    """The middles of `count` equal parts of so many sources, which may be ordered by a parameter.

    Example:
        >>> evenly_spaced(3, 12)
        [2, 6, 10]
    """
    return [sources * (2 * place + 1) // (2 * count) for place in range(count)]
