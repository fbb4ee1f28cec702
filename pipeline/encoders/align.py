"""Learning a space that predicts people's odd-one-out choices."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedgeom.encoders.assembly import current_provenance
from embedgeom.encoders.extras import require
from embedgeom.encoders.trials import cosine_accuracy, noise_ceiling, split, triplet_numbers
from embedgeom.ingest import open_source
from embedgeom.ingest.contents import Request
from embedgeom.ingest.identity.items import Sheet, describe, read_sheets
from embedgeom.ingest.identity.roles import id_table
from embedgeom.ingest.names import listing
from embedgeom.ingest.opening import read_triplets
from embedgeom.ingest.source import Items, Source, row_blocks
from embedgeom.ingest.stored import write_space
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.space import SpaceSpec
from embedgeom.storage.urls import redacted

HeadName = Literal["dot", "conv"]

MIN_TRIPLETS = 20


@dataclass(frozen=True)
class AlignReport:
    """Accuracies are shares of the test trials."""

    head: HeadName
    accuracy: float
    chance: float
    unaligned_accuracy: float | None
    """Of choosing by the frozen space's cosines. None without a space."""
    noise_ceiling: float | None
    """Of each repeated triplet's most common choice. None if no test triplet repeats."""
    n_repeated: int
    """The test trials behind the noise ceiling."""
    n_train: int
    n_validation: int
    n_test: int
    n_items: int
    """The rows of the aligned space."""
    epochs: int
    """Of training, in the weights that were kept."""
    converged: bool
    """Whether early stopping ended the training, rather than `max_epochs`."""


def align(
    triplets: str,
    to: str,
    *,
    space: str | None = None,
    items: str | None = None,
    key: str | None = None,
    label: str | None = None,
    head: HeadName = "dot",
    seed: int = 0,
    learning_rate: float = 5e-4,
    batch_size: int = 16,
    max_epochs: int = 100,
    patience: int = 10,
    progress: Callable[[int, int], None] | None = None,
) -> AlignReport:
    """Train on `triplets` and write the aligned space to `to`.

    Every row of `space` is aligned, even one that no trial shows. With no `space`, each item of
    the trials gets a vector of its own. `progress` gets the epoch and `max_epochs`.
    """
    require("torch", "align")
    if head not in get_args(HeadName):
        raise InputError(f"There is no head {head!r}. {suggestion(head, get_args(HeadName))}")
    if not all(value > 0 for value in (learning_rate, batch_size, max_epochs, patience)):
        raise InputError("learning_rate, batch_size, max_epochs and patience must be above 0.")
    current_provenance(to, "align")  # Refuse before the work, rather than after it.

    origin = redacted(triplets)
    ids, trials = read_triplets(triplets)
    if (count := triplet_numbers(trials).max() + 1) < MIN_TRIPLETS:
        raise InputError(
            f"{origin} has {count} different triplets, too few to hold some out. "
            f"Give at least {MIN_TRIPLETS}."
        )
    files = [] if items is None else [items]
    if space is None:
        frozen, features, about = None, None, _describe(ids, files, origin, label)
    else:
        spec = SpaceSpec(name="frozen", source=space, items=tuple(files), key=key, label=label)
        frozen = open_source(spec)
        features, about = _features_of(ids, frozen, origin), frozen.items

    from embedgeom.encoders.training import Aligner, Schedule

    schedule = Schedule(learning_rate, batch_size, max_epochs, patience)
    progress = progress or (lambda epoch, most: None)
    train, validation, test = split(trials, seed)
    model = Aligner(features, len(ids), head, seed)
    epochs = model.fit(train, validation, schedule, progress)
    ceiling, n_repeated = noise_ceiling(test)
    report = AlignReport(
        head=head,
        accuracy=model.accuracy(test),
        chance=1 / 3,
        unaligned_accuracy=None if features is None else cosine_accuracy(features, test),
        noise_ceiling=ceiling,
        n_repeated=n_repeated,
        n_train=len(train),
        n_validation=len(validation),
        n_test=len(test),
        n_items=len(ids) if frozen is None else frozen.n_items,
        epochs=epochs,
        converged=epochs + patience <= max_epochs,
    )

    if frozen is None and len(np.unique(train)) < len(ids):
        # An item that only held-out trials show still has its random starting vector.
        model = Aligner(None, len(ids), head, seed)
        model.fit(trials, None, replace(schedule, max_epochs=epochs), progress)
    blocks = [model.free_vectors()] if frozen is None else map(model.project, _blocks(frozen))
    provenance = {
        "command": "align",
        "triplets": origin,
        "space": None if frozen is None else frozen.origin,
        "settings": {"seed": seed, **asdict(schedule)},
        "report": asdict(report),
    }
    write_space(to, blocks, about, provenance=provenance, replace=True)
    return report


def _describe(ids: pa.Array, files: list[str], origin: str, label: str | None) -> Items:
    request = Request(origin, label=label)
    own = Sheet.of(id_table(ids), origin, request)
    return describe(own, read_sheets(files, request), len(ids), request, ordered=False)[0]


def _features_of(ids: pa.Array, frozen: Source, origin: str) -> NDArray[np.float64]:
    """The frozen vectors of the items that the trials show."""
    if frozen.kind != "vectors":
        raise InputError(f"{frozen.origin} is a {frozen.kind}. Give a space of vectors.")
    if frozen.items.ids is None:
        raise InputError(
            f"{frozen.origin} has no ids to match with those in {origin}. "
            "Give --items: a CSV file with a column `item`, in the order of its rows."
        )
    found = pc.index_in(ids, frozen.items.ids)
    if found.null_count:
        raise InputError(
            f"{frozen.origin} lacks {found.null_count:,} of the {len(ids):,} items of {origin}: "
            f"{listing(ids.filter(found.is_null()))}. Add them, spelled the same way (its own "
            f"ids are {listing(frozen.items.ids, 3)}), or remove their trials."
        )
    rows = found.to_numpy()
    features = np.empty((len(rows), frozen.rows.shape[1]))
    for start, stop in row_blocks(frozen.rows.shape):
        if (inside := (start <= rows) & (rows < stop)).any():
            features[inside] = frozen.rows.read(start, stop)[rows[inside] - start]
    if (invalid := ~np.isfinite(features).all(axis=1)).any():
        raise InputError(
            f"{frozen.origin} has NaN or infinity in {invalid.sum():,} rows: "
            f"{listing(ids.filter(invalid))}. Mend them, or remove their trials."
        )
    return features


def _blocks(frozen: Source) -> Iterator[NDArray[Any]]:
    return (frozen.rows.read(start, stop) for start, stop in row_blocks(frozen.rows.shape))
