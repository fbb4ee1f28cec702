"""Which spaces are compared."""

from collections.abc import Sequence
from itertools import combinations

from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import PairRule, Study


def choose_pairs(study: Study, is_graph: Sequence[bool]) -> list[tuple[int, int]]:
    """Pairs of positions in the study's spaces."""
    specs, rule = study.space, study.pairs
    every = [
        (a, b)
        for a, b in combinations(range(len(specs)), 2)
        if specs[a].dataset == specs[b].dataset
    ]
    if rule == "all":
        return every
    if isinstance(rule, tuple):
        return _listed(specs, rule)
    if isinstance(rule, PairRule):
        if rule.against is not None:
            _check_known(specs, rule.against)
            every = [(a, b) for a, b in every if rule.against in (specs[a].name, specs[b].name)]
        if (tag := rule.same) is not None:
            tags = {name for spec in specs for name in spec.tags}
            if tag not in tags:
                hint = suggestion(tag, tags) if tags else "Add it under `tags`."
                raise InputError(f"pairs: no space has the tag {tag!r}. {hint}")
            every = [
                (a, b)
                for a, b in every
                if tag in specs[a].tags and specs[a].tags[tag] == specs[b].tags.get(tag)
            ]
        return every
    every = [(a, b) for a, b in every if not (is_graph[a] or is_graph[b])]
    across = [(a, b) for a, b in every if specs[a].modality != specs[b].modality]
    multimodal = {specs[a].dataset for a, b in across if specs[a].modality and specs[b].modality}
    return sorted({*across, *((a, b) for a, b in every if specs[a].dataset not in multimodal)})


def _check_known(specs: Sequence[SpaceSpec], name: str) -> None:
    if name not in (names := {spec.name for spec in specs}):
        raise InputError(f"pairs: there is no space named {name!r}. {suggestion(name, names)}")


def _listed(specs: Sequence[SpaceSpec], listed: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
    position = {(spec.dataset, spec.name): index for index, spec in enumerate(specs)}
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for first, second in listed:
        _check_known(specs, first)
        _check_known(specs, second)
        found = [
            (a, position[dataset, second])
            for (dataset, name), a in position.items()
            if name == first and (dataset, second) in position
        ]
        if not found:
            raise InputError(
                f"pairs: {first!r} and {second!r} are in different datasets, which never pair."
            )
        for pair in found:
            pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())
