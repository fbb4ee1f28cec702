"""Short names for charts, which still tell long ones apart."""

import re
from collections import Counter
from collections.abc import Iterable

_LONGEST = 26
_WORD = re.compile(r"[^\W_]+[\W_]*|[\W_]+")


def shortened(names: Iterable[str]) -> dict[str, str]:
    """A distinct short form of each name. A long one keeps the words that fewest others have."""
    words = {name: _WORD.findall(name) for name in names}
    uses = Counter(word for each in words.values() for word in set(each))
    short = {name: name for name in words if len(name) <= _LONGEST}
    taken = set(short)
    for name in (name for name in words if len(name) > _LONGEST):
        text = base = _rarest(words[name], uses)
        number = 1
        while text in taken:
            text = f"{base} #{(number := number + 1)}"
        taken.add(text)
        short[name] = text
    return short


def _rarest(words: list[str], uses: Counter[str]) -> str:
    def spelled(kept: set[int]) -> str:
        return re.sub("…+", "…", "".join(w if at in kept else "…" for at, w in enumerate(words)))

    first, *others = sorted(range(len(words)), key=lambda at: (uses[words[at]], -at))
    kept = {first}
    for at in others:
        if len(spelled(kept | {at})) > _LONGEST:
            break
        kept.add(at)
    text, half = spelled(kept), _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[: half - 1]}…{text[-half:]}"
