"""Which imported array each manifest row has. An import has no video to look at, so this record stands in for one."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cache.files import json_files, read_json, write_json
from cache.recipe import IMPORT, Recipe, Source, key_of
from cache.records import located, now
from cache.sources import Sources
from cache.store import FeatureSet
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list

log = logging.getLogger("groupact")


def import_recipe(name: str) -> Recipe:
    """All else is in the source, which is a digest of the arrays, with the time that they span."""
    return Recipe(IMPORT, 1, {"name": name}, origin="unknown")


@dataclass(frozen=True)
class ImportRecords:
    """One for each name and manifest. Importing again replaces the rows that it covers."""

    folder: Path
    sources: Sources
    chosen: str | None = None

    def save(self, features: FeatureSet, imported: Mapping[str, Source], dropped: Collection[str]) -> None:
        path = self._own_path(features.recipe)
        rows = {id: each for id, each in (_read(path)["rows"] if path.exists() else {}).items() if id not in dropped}
        for row in self.sources.manifest.rows:
            if row.id in imported:
                rows[row.id] = {"source": asdict(imported[row.id]), **self._facts(row)}
        _write(path, str(self._manifest), features, rows)

    def load(self, features: FeatureSet) -> tuple[FeatureSet, dict[str, Source]]:
        """By this manifest's own record, or else by those of others that fit its rows and agree.

        Data sets may import under one name with different options, so the record also says how it was done.
        """
        recipe = features.recipe
        records, fitting = self._fitting(recipe)
        merged = {id: source for found in fitting.values() for id, source in found.items()}
        name = recipe.settings["name"]
        if any(merged[id] != source for found in fitting.values() for id, source in found.items()):
            lines = [f"{key}  for {records[key]['manifest']}, {records[key]['made']}" for key in fitting]
            raise InputError(
                f"{name!r} was imported with different arrays for these ids:\n{bullet_list(lines)}\n"
                "Choose one with --record KEY, or run `pipe import` for this manifest."
            )
        others = [Path(records[key]["manifest"]) for key in fitting if key != self.chosen]
        if others and all(other.parent != self._manifest.parent for other in others):
            log.warning(
                f"{name!r} was imported for {others[0]}. If that is another data set with the same ids, "
                "run `pipe import` for this manifest."
            )
        return next((records[key]["features"] for key in fitting), features), merged

    def fingerprint(self, features: FeatureSet) -> str:
        """Of all that was imported for this manifest. It is the same for a shard, or any other subset of its rows."""
        records, fitting = self._fitting(features.recipe)
        return key_of({id: row["source"] for key in fitting for id, row in records[key]["rows"].items()}, 12)

    def copy(self, features: FeatureSet, imported: Mapping[str, Source], folder: Path, manifest: str) -> None:
        """Into another cache's folder of imports, for a manifest at this path from that cache."""
        rows = {
            row.id: {"source": asdict(imported[row.id]), **self._facts(row)}
            for row in self.sources.manifest.rows
            if row.id in imported
        }
        _write(folder / features.recipe.key / f"{key_of(rows, length=12)}.json", manifest, features, rows)

    def _fitting(self, recipe: Recipe) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Source]]]:
        """By key, the records that are looked at, and the sources of those that fit some rows."""
        paths, own = json_files(self.folder / recipe.key), self._own_path(recipe)
        paths = [path for path in paths if path.stem == self.chosen] or ([own] if own in paths else paths)
        records = {path.stem: _read(path) for path in paths}
        return records, {key: found for key, record in records.items() if (found := self._matching(record["rows"]))}

    @property
    def _manifest(self) -> Path:
        return self.sources.manifest.path.resolve()

    def _own_path(self, recipe: Recipe) -> Path:
        return self.folder / recipe.key / f"{key_of(str(self._manifest), length=12)}.json"

    def _facts(self, row: Row) -> dict[str, Any]:
        content = self.sources.known[row.id].footage if row.id in self.sources.stamps else None
        return {"video": row.video, "content": content, "part": [row.start, row.end]}

    def _matching(self, recorded: Mapping[str, dict[str, Any]]) -> dict[str, Source]:
        """The rows that still stand for the same footage, as far as can be told."""

        def same(today: dict[str, Any], then: dict[str, Any]) -> bool:
            known = next((name for name in ("content", "video") if today[name] and then[name]), "part")
            return today[known] == then[known] and today["part"] == then["part"]

        rows = [row for row in self.sources.manifest.rows if row.id in recorded]
        return {
            row.id: Source(**recorded[row.id]["source"]) for row in rows if same(self._facts(row), recorded[row.id])
        }


def import_users(folder: Path, recipe: Recipe) -> list[tuple[str, set[str]]]:
    """Each record's manifest, with the keys of its sources."""
    records = map(_read, json_files(folder / recipe.key))
    return [(each["manifest"], {Source(**row["source"]).key for row in each["rows"].values()}) for each in records]


def _write(path: Path, manifest: str, features: FeatureSet, rows: Mapping[str, Any]) -> None:
    write_json(path, {"manifest": manifest, "made": now(), "features": features.to_json(), "rows": rows}, indent=None)


def _read(path: Path) -> dict[str, Any]:
    try:
        record = read_json(path)
        features = FeatureSet.from_json(record["features"])
        manifest = located(record["manifest"], path.parents[2])
        return {"features": features, "manifest": manifest, "made": record["made"], "rows": record["rows"]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"The record {path} is damaged. Delete it, and run `pipe import` again.") from None
