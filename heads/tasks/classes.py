"""The classes of a training set, however their names are spelled elsewhere."""

from collections.abc import Iterable

from data_manifests.manifest import commonest_spellings
from data_manifests.media.frame_folders import natural_order
from data_manifests.table import plain_spelling


class Classes:
    """Names that differ only in case or spacing are one class, spelled in its commonest way."""

    def __init__(self, uses: Iterable[str]) -> None:
        self.names = sorted(dict.fromkeys(commonest_spellings(uses).values()), key=natural_order)
        self._numbers = {plain_spelling(name): number for number, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def number(self, name: str) -> int | None:
        return self._numbers.get(plain_spelling(name))

    def spelling(self, name: str) -> str:
        known = self.number(name)
        return name if known is None else self.names[known]


def listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    return ", ".join(map(repr, distinct[:8])) + (f" or {len(distinct) - 8} others" if len(distinct) > 8 else "")
