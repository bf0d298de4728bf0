"""A manifest's view of a cache: features by name and id, their coverage, and export."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from cache import with_paths
from cache.entry import Arrays, RowChoice
from cache.files import atomic_path
from cache.imports import ImportRecords
from cache.recipe import Source
from cache.sources import find_sources
from cache.store import Cache, DamagedEntry, FeatureSet
from data_manifests import DEFAULT_MANIFEST, InputError, Manifest, Row
from data_manifests.errors import bullet_list, count


@dataclass(frozen=True)
class Coverage:
    name: str
    key: str
    done: int
    missing: int
    damaged: int  # of the missing
    bytes: int
    command: str


class CacheView:
    def __init__(self, manifest: Manifest, cache: Cache, record: str | None = None) -> None:
        self.manifest, self.cache = manifest, cache
        self.sources = find_sources(manifest, cache, record)
        self._imports = ImportRecords(cache.imports_folder, self.sources, record)
        self._imported: dict[str, tuple[FeatureSet, dict[str, Source]]] = {}  # by recipe key

    def sources_of(self, features: FeatureSet) -> dict[str, Source]:
        """What each id's entry is kept under: its video's content, or its imported arrays."""
        if not features.imported:
            self.sources.require_agreement()
            return self.sources.known
        return self._import_of(features)[1]

    def _import_of(self, features: FeatureSet) -> tuple[FeatureSet, dict[str, Source]]:
        if (key := features.recipe.key) not in self._imported:
            self._imported[key] = self._imports.load(features) if self.manifest.is_file else (features, {})
        return self._imported[key]

    def keys_of(self, features: FeatureSet) -> set[str]:
        return {source.key for source in self.sources_of(features).values()}

    def record_import(self, features: FeatureSet, sources: Mapping[str, Source], dropped: Collection[str]) -> None:
        if self.manifest.is_file:
            self.cache.register(features)
            self._imports.save(features, sources, dropped)
            self._imported.pop(features.recipe.key, None)
        else:
            self._imported[features.recipe.key] = features, dict(sources)

    def find(self, handle: str) -> FeatureSet | None:
        """What `NAME` or `NAME@KEY` means for this manifest. Never a guess among several."""
        candidates = self.cache.candidates(handle, self.keys_of)
        found = self.cache.only(candidates, self.keys_of) if candidates else None
        return self._import_of(found)[0] if found and found.imported else found

    def require(self, handle: str) -> FeatureSet:
        if features := self.find(handle):
            return features
        raise InputError(f"{self.not_found(handle)} See `pipe --help` for the commands that extract features.")

    def missing(self, features: FeatureSet, rows: Iterable[Row]) -> list[Row]:
        held, known = self.cache.held(features.recipe), self.sources_of(features)
        return [row for row in rows if row.id not in known or known[row.id].key not in held]

    def holds(self, features: FeatureSet, id: str) -> bool:
        source = self.sources_of(features).get(id)
        return source is not None and self.cache.entry_path(features.recipe, source).exists()

    def read(
        self, features: FeatureSet, id: str, names: Iterable[str] | None = None, rows: RowChoice = slice(None)
    ) -> Arrays:
        try:
            return self.cache.read(features, self.sources_of(features)[id], names, rows)
        except DamagedEntry as error:
            remedy = f"It was for {id!r}; make it again with `{self.command(features.command)}`."
            raise DamagedEntry(f"{error} {remedy}") from None

    def command(self, command: str) -> str:
        """A command with this view's manifest and cache, ready to paste."""
        return with_paths(command, self.manifest.path if self.manifest.is_file else DEFAULT_MANIFEST, self.cache.root)

    def not_found(self, handle: str) -> str:
        others = ", ".join(f"{each.name}@{each.key}" for each in self.coverage() if each.done)
        message = f"The cache {self.cache.root} has no {handle!r} features for {self.manifest.path}."
        return f"{message} It has {others}." if others else message

    def coverage(self) -> list[Coverage]:
        """One line for each feature set that has, or had, an entry for this manifest."""
        lines = []
        for features in self.cache.feature_sets():
            recipe, sources = features.recipe, self.sources_of(features).values()
            held, damaged = self.cache.held(recipe), self.cache.damaged(recipe)
            done = [source for source in sources if source.key in held]
            broken = sum(source.key in damaged and source.key not in held for source in sources)
            size = sum(self.cache.entry_path(recipe, source).stat().st_size for source in set(done))
            missing = len(self.manifest.rows) - len(done)
            if done or broken:
                lines.append(Coverage(features.name, recipe.key, len(done), missing, broken, size, features.command))
        return lines

    def export(self, handle: str, out: Path, array: str | None = None) -> dict[str, str]:
        """Write `<id>.npy` for each row. Returns the reason for each id that could not be written."""
        features = self.require(handle)
        if out.is_file():
            raise InputError(f"--out {out} is a file. Give it a folder.")
        paths = _export_paths(self.manifest, out)
        remedy = f"not extracted; run `{self.command(features.command)}`"
        failures = {row.id: remedy for row in self.missing(features, self.manifest.rows)}
        for id in [id for id in paths if id not in failures]:
            try:
                arrays = self.read(features, id)
            except DamagedEntry as error:
                failures[id] = str(error)
                continue
            if array is not None and array not in arrays:
                raise InputError(f"{features.name} has no array {array!r}. It has {', '.join(arrays)}.")
            with atomic_path(paths[id]) as temporary, temporary.open("wb") as file:
                np.save(file, arrays[array or next(iter(arrays))])
        return failures


def _export_paths(manifest: Manifest, out: Path) -> dict[str, Path]:
    """Slashes become folders. A root, drive or `..` is dropped, so that every file stays inside `out`."""
    paths, first_id, clashes = {}, dict[str, str](), []
    for row in manifest.rows:
        written = PureWindowsPath(f"{row.id}.npy")  # splits at both kinds of slash
        parts = [part.replace(":", "_") for part in written.parts if part not in ("..", written.anchor)]
        paths[row.id] = out.joinpath(*parts or ["_.npy"])
        other = first_id.setdefault(str(paths[row.id]).casefold(), row.id)
        if other != row.id:
            clashes.append(f"row {row.number}: {row.id!r} and {other!r}")
    if clashes:
        raise InputError(
            f"{count(len(clashes), 'id')} in {manifest.path} would be written to another id's file, on a disk that "
            f"ignores case if not on all. Rename them:\n{bullet_list(clashes)}"
        )
    return paths
