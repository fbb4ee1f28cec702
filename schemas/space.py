"""One `[[space]]` of a study."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Kind = Literal["vectors", "distance", "similarity", "triplets", "graph"]
Normalize = Literal["l2", "zscore", "none"]
EdgeValues = Literal["length", "strength", "ignore"]
Tag = str | bool | int | float


class Model(BaseModel):
    """Base of everything a study file holds: immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_texts(values: Any) -> Any:
    return values if values is None else [str(value) for value in _as_list(values)]


class SpaceSpec(Model):
    """One representation of a dataset's items."""

    name: str = Field(min_length=1)
    """What the tables call this space."""
    source: Any
    """A path, glob or fsspec URL. From Python, also an array or a NetworkX graph."""
    key: str | None = None
    """Which array or column to read, when the file holds several."""
    kind: Kind | None = None
    """What the source holds. The default is `vectors`."""
    stack: bool = False
    """Whether it has the items once for each subject. A stack of matrices is known by its shape."""
    items: Annotated[tuple[Any, ...], BeforeValidator(_as_list)] = ()
    """CSV or Parquet files (or DataFrames) of ids, labels and features."""
    id: str | None = None
    """The column that holds the ids, where several could."""
    label: str | None = None
    """The column that holds the labels. The default is `label`, if there is one."""
    unlabelled: Annotated[tuple[str, ...] | None, BeforeValidator(_as_texts)] = None
    """The label values that mean no label. `[]` makes every value a class."""
    values: EdgeValues | None = None
    """What the values on a graph's edges are. A `strength` is the inverse of a length."""
    dtype: Literal["float16", "bfloat16", "float32", "float64", "int8", "uint8"] | None = None
    """The type of the numbers in a column that holds each vector as bytes."""
    tags: dict[str, Tag] = Field(default_factory=dict)
    """Extra columns for this space's row in `spaces`."""
    modality: str | None = None
    """With several modalities in a dataset, `pairs = "auto"` pairs across them."""
    dataset: str = "default"
    """Pairs never cross datasets."""
    normalize: Normalize = "l2"
    """`l2` scales rows to unit length; `zscore` standardises columns."""
    on_invalid: Literal["error", "drop"] = "error"
    """What to do with rows that hold NaN or infinity, or are all zero under `l2`."""
    duplicate_tolerance: float = Field(default=0.005, ge=0, lt=1)
    """Rows are duplicates within this share of the median distance to the 10th neighbour."""
    max_similarity: float | None = None
    """The similarity of an item to itself, when the matrix's diagonal does not say."""
