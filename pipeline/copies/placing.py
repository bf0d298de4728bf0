"""Where each copy lies on one clock that all copies of its footage share."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import astuple, dataclass

from cache.files import read_json, write_json
from cache.identity.fingerprints import Fingerprint, Fingerprints, file_key
from cache.recipe import Source, key_of
from pipeline.copies.matching import VERSION, Copy, find_copies

SLACK_SECONDS = 0.05  # clocks are matched to about a frame, and parts that only touch share no footage


@dataclass(frozen=True)
class Place:
    """The file's moment t is the moment `scale * t + shift` of the file `root`."""

    root: str
    scale: float
    shift: float
    duration: float


@dataclass(frozen=True)
class Placed:
    fingerprinted: Set[str]  # the files that were compared
    places: dict[str, Place]  # of those that have a copy

    def stretch_of(self, source: Source) -> Source | None:
        if not (place := self.places.get(file_key(source))):
            return None
        start, end = (place.scale * each + place.shift for each in (source.start, source.end or place.duration))
        slack = min(SLACK_SECONDS, (end - start) / 4)
        return Source(f"copy of {place.root}", start + slack, end - slack)


def place_copies(files: Set[str], stores: Sequence[Fingerprints]) -> Placed:
    """`files` are file keys. The first store remembers the answer for the same files."""

    def read(key: str) -> Fingerprint | None:
        return next(filter(None, (store.read(key) for store in stores)), None)

    keys = sorted(files & set[str]().union(*(store.held() for store in stores)))
    if len(keys) < 2:
        return Placed(set(), {})
    memo = stores[0].folder / "copies" / f"{key_of([VERSION, keys])}.json"
    with suppress(OSError, ValueError, TypeError):
        blank, places = read_json(memo)
        return Placed(set(keys) - set(blank), {key: Place(*place) for key, place in places})

    blank = [key for key in keys if not (fingerprint := read(key)) or not fingerprint.duration]
    found = _places(find_copies(keys, read), read)
    with suppress(OSError):
        write_json(memo, [blank, [[key, astuple(place)] for key, place in found.items()]], indent=None)
    return Placed(set(keys) - set(blank), found)


def _places(copies: Sequence[Copy], read: Callable[[str], Fingerprint | None]) -> dict[str, Place]:
    """Each set of copies takes the clock of its first file."""
    links = defaultdict(list)
    for each in copies:
        links[each.first].append((each.second, each.scale, each.shift))
        links[each.second].append((each.first, 1 / each.scale, -each.shift / each.scale))
    places: dict[str, Place] = {}
    for root in sorted(links):
        waiting = [(root, 1.0, 0.0)]
        while waiting:
            key, scale, shift = waiting.pop()
            if key not in places:
                places[key] = Place(root, scale, shift, (read(key) or Fingerprint.blank()).duration)
                waiting += [(other, scale * by, scale * later + shift) for other, by, later in links[key]]
    return places
