"""The sizes past which an input is refused."""

from embedgeom.schemas.errors import InputError

MAX_MATRIX_ITEMS = 20_000
MAX_LOADED_BYTES = 2 * 10**9
MAX_DENSE_VALUES = 4 * 10**9
MAX_STACK_VALUES = 10**9

# An id stands again in every row of `edges` that touches its item.
MAX_ID_LENGTH = 1000


def check_matrix_size(n_items: int, origin: str) -> None:
    if n_items > MAX_MATRIX_ITEMS:
        raise InputError(
            f"{origin} has {n_items:,} items, and a matrix may have {MAX_MATRIX_ITEMS:,}. "
            "Give the items as vectors or as a graph, or take a sample."
        )


def check_stack_size(n_values: int, origin: str) -> None:
    if n_values > MAX_STACK_VALUES:
        raise InputError(
            f"{origin} has {n_values:,} values, and a stack that is read whole may have "
            f"{MAX_STACK_VALUES:,}. Give each subject a file of vectors, or take a sample."
        )


def check_loaded_size(n_bytes: int, origin: str) -> None:
    """For the formats that can only be read whole."""
    if n_bytes > MAX_LOADED_BYTES:
        raise InputError(
            f"{origin} holds {n_bytes / 1e9:.1f} GB, and this format, which is read whole, may "
            f"hold {MAX_LOADED_BYTES / 1e9:g} GB. Save it as .npy, Zarr or Parquet, which stream."
        )


def check_dense_size(shape: tuple[int, int]) -> None:
    if shape[0] * shape[1] > MAX_DENSE_VALUES:
        raise InputError(
            f"A sparse matrix of {shape[0]:,} x {shape[1]:,} is measured as dense vectors, which "
            f"may have {MAX_DENSE_VALUES:,} values. Reduce its width, as with a truncated SVD."
        )
