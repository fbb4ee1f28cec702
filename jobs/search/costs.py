"""What a search takes, in the units of `Step.costing`."""


def flops(n_rows: int, compared: float, width: int, k: int) -> float:
    """For rows that each bring this many pairs to compare, and then rank k neighbours."""
    return n_rows * (compared * (2 * width / 3 + 16) + k * (8000 + 28 * width))
