"""The classes of a training set, however their names are spelled elsewhere."""

from collections import Counter
from collections.abc import Iterable

from data_manifests.media import natural_order


class Classes:
    """Names that differ only in case or spacing are one class, spelled in its commonest way."""

    def __init__(self, uses: Iterable[str]) -> None:
        commonest: dict[str, str] = {}
        for name, _ in Counter(uses).most_common():
            commonest.setdefault(_plain(name), name)
        self.names = sorted(commonest.values(), key=natural_order)
        self._numbers = {_plain(name): number for number, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def number(self, name: str) -> int | None:
        return self._numbers.get(_plain(name))


def listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    return ", ".join(map(repr, distinct[:8])) + (f" or {len(distinct) - 8} others" if len(distinct) > 8 else "")


def _plain(name: str) -> str:
    return " ".join(name.casefold().split())
