"""A manifest's view of a cache: features by name and id, and export."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from cache import with_paths
from cache.arrays import Arrays, StepChoice, StoredEntry
from cache.files import atomic_path, sweep_temporaries
from cache.identity.import_records import ManifestImports
from cache.identity.sources import find_sources
from cache.migration import set_aside_misread
from cache.recipe import Source
from cache.store import Cache, DamagedEntry, FeatureSet
from data_manifests import DEFAULT_MANIFEST, InputError, Manifest, Row
from data_manifests.errors import bullet_list, count


class CacheView:
    def __init__(self, manifest: Manifest, cache: Cache, record: str | None = None) -> None:
        self.manifest = manifest
        self.cache = cache
        self.sources = find_sources(manifest, cache, record)
        set_aside_misread(self.sources, cache)
        self.imports = ManifestImports(cache.imports_folder, self.sources, record)
        self._imported: dict[str, tuple[FeatureSet, dict[str, Source]]] = {}  # by recipe key

    def sources_of(self, features: FeatureSet) -> dict[str, Source]:
        """What each id's entry is kept under: its video's content, or its imported arrays."""
        if not features.imported:
            self.sources.require_agreement()
            return self.sources.known
        return self._import_of(features)[1]

    def _import_of(self, features: FeatureSet) -> tuple[FeatureSet, dict[str, Source]]:
        if (key := features.recipe.key) not in self._imported:
            self._imported[key] = self.imports.load(features) if self.manifest.is_file else (features, {})
        return self._imported[key]

    def keys_of(self, features: FeatureSet) -> set[str]:
        return {source.key for source in self.sources_of(features).values()}

    def record_import(self, features: FeatureSet, sources: Mapping[str, Source], dropped: Collection[str]) -> None:
        if self.manifest.is_file:
            self.cache.register(features)
            self.imports.save(features, sources, dropped)
            self._imported.pop(features.recipe.key, None)
        else:
            self._imported[features.recipe.key] = features, dict(sources)

    def find(self, handle: str) -> FeatureSet | None:
        """What `NAME` or `NAME@KEY` means for this manifest. Never a guess among several."""
        candidates = self.cache.candidates(handle, self.keys_of)
        return self.as_made(self.cache.only(candidates, self.keys_of)) if candidates else None

    def as_made(self, features: FeatureSet) -> FeatureSet:
        """An import's command and options are this manifest's own."""
        return self._import_of(features)[0] if features.imported else features

    def require(self, handle: str) -> FeatureSet:
        if features := self.find(handle):
            return features
        raise InputError(f"{self.not_found(handle)} See `pipe --help` for the commands that extract features.")

    def missing(self, features: FeatureSet, rows: Iterable[Row]) -> list[Row]:
        held = self.cache.held(features.recipe)
        known = self.sources_of(features)
        return [row for row in rows if row.id not in known or known[row.id].key not in held]

    def holds(self, features: FeatureSet, id: str) -> bool:
        source = self.sources_of(features).get(id)
        return source is not None and self.cache.holds(features.recipe, source)

    def read(
        self, features: FeatureSet, id: str, names: Iterable[str] | None = None, rows: StepChoice = slice(None)
    ) -> Arrays:
        try:
            return self.cache.read(features, self.sources_of(features)[id], names, rows)
        except DamagedEntry as error:
            remedy = f"It was for {id!r}; make it again with `{self.command(features.command)}`."
            raise DamagedEntry(f"{error} {remedy}") from None

    def entry(self, features: FeatureSet, id: str) -> StoredEntry:
        return StoredEntry(partial(self.read, features, id))

    def command(self, command: str) -> str:
        """A command with this view's manifest and cache, ready to paste."""
        return with_paths(command, self.manifest.path if self.manifest.is_file else DEFAULT_MANIFEST, self.cache.root)

    def held_sets(self) -> list[FeatureSet]:
        """The feature sets with an entry for at least one row of the manifest."""
        return [each for each in self.cache.feature_sets() if self.keys_of(each) & self.cache.held(each.recipe)]

    def not_found(self, handle: str) -> str:
        held = self.held_sets()
        message = f"The cache {self.cache.root} has no {handle!r} features for {self.manifest.path}."
        return f"{message} It has {', '.join(each.handle for each in held)}." if held else message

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
            with atomic_path(paths[id], sweep=False) as temporary, temporary.open("rb+") as file:
                np.save(file, arrays[array or next(iter(arrays))])
        for folder in {path.parent for id, path in paths.items() if id not in failures}:
            sweep_temporaries(folder)
        return failures


def _export_paths(manifest: Manifest, out: Path) -> dict[str, Path]:
    """Slashes become folders. A root, drive or `..` is dropped, so that every file stays inside `out`."""
    paths = {}
    first_id = dict[str, str]()
    clashes = []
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
