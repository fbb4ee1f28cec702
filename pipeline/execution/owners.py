"""Which worker owns a block of rows."""

# With fewer shards than this for each slot, waiting for an owner would leave others idle.
_SHARDS_A_SLOT = 8


def owner(position: int, n_shards: int, n_workers: int, slots: int) -> int | None:
    """The worker for the shard at this position in its round, or None for any.

    A round lists its shards in the order of their rows. So each worker gets the same stretch of
    every long round, however the rows are cut, and finds there what it has read or written before.
    """
    return position * n_workers // n_shards if n_shards >= _SHARDS_A_SLOT * slots else None
