"""The short way into the cache from Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cache import DEFAULT_CACHE
from cache.arrays import Arrays
from cache.store import Cache
from cache.view import CacheView
from data_manifests import DEFAULT_MANIFEST, InputError, Row, read_manifest
from data_manifests.errors import count


def open_view(
    manifest: str | Path = DEFAULT_MANIFEST, cache: str | Path | None = None, record: str | None = None
) -> CacheView:
    return CacheView(read_manifest(manifest), open_cache(cache), record)


def open_cache(folder: str | Path | None = None) -> Cache:
    """The commands' default is `GROUPACT_CACHE`, or else `feature_cache`."""
    return Cache(folder or os.environ.get("GROUPACT_CACHE") or DEFAULT_CACHE)


def open_features(name: str, manifest: str | Path = DEFAULT_MANIFEST, cache: str | Path | None = None) -> "Features":
    return Features(open_view(manifest, cache), name)


class Features(Mapping[str, Arrays]):
    """Each of the manifest's ids with its arrays, read and checked when they are asked for."""

    def __init__(self, view: CacheView, name: str) -> None:
        self._view = view
        self._features = view.require(name)
        self.rows = view.manifest.rows
        self._rows = {row.id: row for row in self.rows}

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __getitem__(self, id: str) -> Arrays:
        if not self._view.holds(self._features, id):
            self.require([self._rows[id]])
        return self._view.read(self._features, id)

    def require(self, rows: Sequence[Row]) -> None:
        if missing := self._view.missing(self._features, rows):
            raise InputError(
                f"{self._features.handle} has no entry for {count(len(missing), 'video')}, such as {missing[0].id!r}. "
                f"Make them with:\n  {self._view.command(self._features.command)}"
            )
