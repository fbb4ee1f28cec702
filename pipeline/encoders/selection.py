"""Which items of a corpus to embed."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import replace

from embedgeom.encoders.corpus import Corpus, Item
from embedgeom.ingest.cells import to_text
from embedgeom.ingest.formats.text import read_text_table
from embedgeom.ingest.names import listing
from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.errors import InputError
from embedgeom.storage.urls import redacted


def select(corpus: Corpus, encoding: Encoding, seed: int) -> list[Item]:
    """Map the labels, then apply the limits on items a label. The order stays."""
    labels = {item.label for item in corpus.items}
    renamed = _read_label_map(encoding.label_map, labels) if encoding.label_map else {}
    by_label: dict[str | None, list[Item]] = defaultdict(list)
    for item in corpus.items:
        if item.label in renamed:
            item = replace(item, label=renamed[item.label])
        by_label[item.label].append(item)

    least, most = encoding.min_per_label, encoding.max_per_label
    # Items without a label are not a class, so no limit applies to them.
    chosen = by_label.pop(None, [])
    if (least or most) and not by_label:
        raise InputError(
            f"{corpus.origin}: no item has a label, so there is nothing to limit. Put each label's "
            "files in a folder of its own, or give a manifest with a `label` column."
        )
    for group in by_label.values():
        if len(group) >= (least or 0):
            chosen += sorted(group, key=lambda item: _lot(item.id, seed))[:most]
    if not chosen:
        largest = max(map(len, by_label.values()))
        raise InputError(
            f"{corpus.origin}: no label has {least} items. "
            f"Lower `min_per_label` to {largest} or less."
        )
    return sorted(chosen, key=lambda item: item.row)


def _lot(item_id: str, seed: int) -> bytes:
    """An item's place in the draw, which no other item and no encoder affects."""
    return hashlib.sha256(f"{seed}:{item_id}".encode()).digest()


def _read_label_map(path: str, labels: set[str | None]) -> dict[str | None, str | None]:
    """From a table's first column to its second, where an empty cell removes the label."""
    table, origin = read_text_table(path), redacted(path)
    if table.shape[1] < 2 or table.columns[0] in labels:
        raise InputError(f"{origin} needs a header line and two columns: old label, new label.")
    pairs = table.iloc[:, :2].dropna(subset=table.columns[0]).drop_duplicates()
    old, new = (to_text(column).to_pylist() for _, column in pairs.items())
    if repeated := [label for label, count in Counter(old).items() if count > 1]:
        raise InputError(f"{origin} maps {repeated[0]!r} to several labels. Keep one line for it.")
    if labels.isdisjoint(old):
        present = listing(sorted(filter(None, labels)))
        raise InputError(f"{origin} maps none of the labels ({present}). Put them in column one.")
    return dict(zip(old, new, strict=True))
