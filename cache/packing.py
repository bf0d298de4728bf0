"""`pipe pack`: a folder with one manifest, its annotation files and just its entries, to take elsewhere."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cache import DEFAULT_CACHE
from cache.files import atomic_path, write_bytes
from cache.identity.fingerprints import file_key
from cache.identity.video_records import save_record
from cache.store import Cache, DamagedEntry
from cache.view import CacheView
from data_manifests import DEFAULT_MANIFEST, InputError, Manifest, Row
from data_manifests.polygons import labelme_files

BESIDE_THE_CACHE = f"../{DEFAULT_MANIFEST}"  # so that the pack's records hold wherever it is put


@dataclass(frozen=True)
class Packed:
    entries: int
    bytes: int
    failures: dict[str, str]  # the reason for each id that lacks an entry


def pack(view: CacheView, handles: Sequence[str], out: Path) -> Packed:
    """Every copy is checked. The manifest is written last, so the same command finishes a pack that was stopped."""
    named = list(map(view.require, handles))
    # Heads read the tracks behind a group's measures too: as GOAT's actors, and to say who was late.
    tracks = [each.upstreams[0] for each in named if each.recipe.extractor == "group"]
    whole_tracks = [each for each in tracks if not view.missing(each, view.manifest.rows)]
    wanted = {each.handle: each for each in [*named, *whole_tracks]}.values()
    manifest = view.manifest
    if (
        out.is_file()
        or (out / DEFAULT_MANIFEST).exists()
        or (out / DEFAULT_CACHE).resolve() == view.cache.root.resolve()
    ):
        raise InputError(f"--out {out} holds a manifest or the cache itself, or is a file. Choose a new folder.")
    rows = [_with_own_annotations(manifest, row, out) for row in manifest.rows]
    target = Cache(out / DEFAULT_CACHE)
    failures = dict[str, str]()
    target.admit_format(view.cache.format_version)
    entries = size = 0
    for features in wanted:
        sources = view.sources_of(features)
        missing = {row.id for row in view.missing(features, manifest.rows)}
        failures |= dict.fromkeys(
            missing, f"{features.name} has no entry for it; run `{view.command(features.command)}`"
        )
        target.register(features)
        held = {source: id for id, source in sources.items() if id not in missing}
        for source, id in held.items():
            try:
                view.cache.check(features, source)
                with atomic_path(target.entry_path(features.recipe, source), sweep=False) as temporary:
                    shutil.copyfile(view.cache.entry_path(features.recipe, source), temporary)
                target.check(features, source)
                entries += 1
            except DamagedEntry as error:
                failures[id] = str(error)
        target.sweep(features.recipe)
        size += target.bytes_of(features.recipe, {source.key for source in held})
        if features.imported:
            view.imports.copy(features, sources, target.imports_folder, BESIDE_THE_CACHE)
    for key in set(map(file_key, view.sources.known.values())):
        if fingerprint := view.cache.fingerprints.read(key):
            target.fingerprints.write(key, fingerprint)
    save_record(target.records_folder, BESIDE_THE_CACHE, manifest.rows, view.sources.known)
    write_bytes(out / DEFAULT_MANIFEST, replace(manifest, rows=rows).as_csv().encode())
    return Packed(entries, size, failures)


def _with_own_annotations(manifest: Manifest, row: Row, out: Path) -> Row:
    """Named by the row's number, since two data sets' files, or two rows', may share a name."""
    folder = f"annotations/{row.number}"
    if row.segments:
        if not (source := manifest.file(row.segments)).is_file():
            raise InputError(f"{manifest.name_of(row)}: the segments file {source} does not exist.")
        row = replace(row, segments=f"{folder}{source.suffix}")
        write_bytes(out / f"{folder}{source.suffix}", source.read_bytes())
    if row.polygons:
        for file in labelme_files(manifest.file(row.polygons)):
            write_bytes(out / folder / file.name, file.read_bytes())
        row = replace(row, polygons=folder)
    return row
