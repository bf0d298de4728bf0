"""Records of imports. There is one for each name and manifest, and importing again replaces the rows that it covers."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cache.files import json_files, read_json, write_json
from cache.identity.records import Consensus, Record, consult, located, now
from cache.identity.sources import Sources
from cache.recipe import IMPORT, Recipe, Source, key_of
from cache.store import FeatureSet
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list

log = logging.getLogger("groupact")


def import_recipe(name: str) -> Recipe:
    """All else is in the source, which is a digest of the arrays, with the time that they span."""
    return Recipe(IMPORT, 1, {"name": name}, origin="unknown")


@dataclass(frozen=True)
class ImportRecord(Record):
    features: FeatureSet  # data sets may import under one name with different options
    rows: dict[str, dict[str, Any]]  # by id: its `source`, and the `video`, `content` and `part` that it stood for

    def source_of(self, row: Row, seen: Source | None) -> Source | None:
        """The row must still stand for the same footage, as far as can be told."""
        then = self.rows.get(row.id)
        if then is None or then["part"] != [row.start, row.end]:
            return None
        if seen and then["content"]:
            fits = seen.footage == then["content"]
        elif row.video and then["video"]:
            fits = row.video == then["video"]
        else:
            fits = True
        return Source(**then["source"]) if fits else None

    def source_keys(self) -> set[str]:
        return {Source(**row["source"]).key for row in self.rows.values()}


def load_import_records(folder: Path, recipe: Recipe) -> list[ImportRecord]:
    return list(map(_read, json_files(folder / recipe.key)))


@dataclass(frozen=True)
class ManifestImports:
    """One manifest's view of them."""

    folder: Path
    sources: Sources
    chosen: str | None = None  # the key of the record to trust

    def save(self, features: FeatureSet, imported: Mapping[str, Source], dropped: Collection[str]) -> None:
        path = self._own_path(features.recipe)
        earlier = _read(path).rows if path.exists() else {}
        kept = {id: each for id, each in earlier.items() if id not in dropped}
        _write(path, str(self._manifest), features, kept | self._as_recorded(imported))

    def copy(self, features: FeatureSet, imported: Mapping[str, Source], folder: Path, manifest: str) -> None:
        """Into another cache's folder of imports, for a manifest at this path from that cache."""
        rows = self._as_recorded(imported)
        _write(folder / features.recipe.key / f"{key_of(rows, length=12)}.json", manifest, features, rows)

    def load(self, features: FeatureSet) -> tuple[FeatureSet, dict[str, Source]]:
        """The features as they were imported, and each row's source."""
        name = features.recipe.settings["name"]
        found, fitting = self._consult(features.recipe)
        if found.disputed:
            lines = [f"{each.key}  for {each.manifest}, {each.made}" for each in fitting]
            raise InputError(
                f"{name!r} was imported with different arrays for these ids:\n{bullet_list(lines)}\n"
                "Choose one with --record KEY, or run `pipe import` for this manifest."
            )
        others = [Path(each.manifest) for each in fitting if each.key != self.chosen]
        if others and all(other.parent != self._manifest.parent for other in others):
            log.warning(
                f"{name!r} was imported for {others[0]}. If that is another data set with the same ids, "
                "run `pipe import` for this manifest."
            )
        return fitting[0].features if fitting else features, found.sources

    def digest(self, features: FeatureSet) -> str:
        """Of all that was imported for this manifest. It is the same for a shard, or any other subset of its rows."""
        _, fitting = self._consult(features.recipe)
        return key_of({id: row["source"] for record in fitting for id, row in record.rows.items()}, 12)

    def _consult(self, recipe: Recipe) -> tuple[Consensus, list[ImportRecord]]:
        """The chosen record, or else this manifest's own, or else those of all others. Also those that fit."""
        paths = json_files(self.folder / recipe.key)
        chosen = [path for path in paths if path.stem == self.chosen]
        own = [path for path in paths if path == self._own_path(recipe)]
        records = list(map(_read, chosen or own or paths))
        found = consult(records, self.sources.manifest.rows, self.sources.seen)
        fitting_keys = {record.key for record in found.fitting}
        return found, [record for record in records if record.key in fitting_keys]

    @property
    def _manifest(self) -> Path:
        return self.sources.manifest.path.resolve()

    def _own_path(self, recipe: Recipe) -> Path:
        return self.folder / recipe.key / f"{key_of(str(self._manifest), length=12)}.json"

    def _as_recorded(self, imported: Mapping[str, Source]) -> dict[str, dict[str, Any]]:
        seen = self.sources.seen
        return {
            row.id: {
                "source": asdict(imported[row.id]),
                "video": row.video,
                "content": seen[row.id].footage if row.id in seen else None,
                "part": [row.start, row.end],
            }
            for row in self.sources.manifest.rows
            if row.id in imported
        }


def _write(path: Path, manifest: str, features: FeatureSet, rows: Mapping[str, Any]) -> None:
    write_json(path, {"manifest": manifest, "made": now(), "features": features.to_json(), "rows": rows}, indent=None)


def _read(path: Path) -> ImportRecord:
    try:
        saved = read_json(path)
        manifest = located(saved["manifest"], path.parents[2])
        return ImportRecord(path.stem, manifest, saved["made"], FeatureSet.from_json(saved["features"]), saved["rows"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"The record {path} is damaged. Delete it, and run `pipe import` again.") from None
