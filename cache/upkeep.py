"""`pipe verify` and `pipe prune`."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cache.records import load_records
from cache.store import DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15


@dataclass(frozen=True)
class Verified:
    features: FeatureSet
    sound: int  # entries
    damaged: dict[str, str]  # the reason for each id


def verify(view: CacheView, handles: Sequence[str] = ()) -> list[Verified]:
    """Read every block of the manifest's entries, of these features or of all. A damaged entry is set aside."""
    results, noted = [], time.monotonic()
    for features in map(view.require, handles) if handles else map(view.as_made, view.cache.feature_sets()):
        held, set_aside = view.cache.held(features.recipe), view.cache.damaged(features.recipe)
        sources, verdicts = view.sources_of(features), dict[str, str | None]()
        for source in sources.values():
            if source.key in held and source.key not in verdicts:
                try:
                    view.cache.check(features, source)
                    verdicts[source.key] = None
                except DamagedEntry as error:
                    verdicts[source.key] = str(error)
            elif source.key in set_aside:
                verdicts.setdefault(source.key, "Its entry was found damaged before, and has not been made again.")
            if time.monotonic() - noted > NOTE_EVERY_SECONDS:
                log.info(f"Checking {features.name}: {len(verdicts):,} of {len(sources):,}")
                noted = time.monotonic()
        damaged = {id: reason for id, source in sources.items() if (reason := verdicts.get(source.key))}
        if verdicts:
            results.append(Verified(features, list(verdicts.values()).count(None), damaged))
    return results


@dataclass(frozen=True)
class Pruning:
    """What would go. Nothing does until `carry_out`."""

    features: FeatureSet
    files: list[Path]
    entries: int
    stale: int  # of the entries: those of the manifest's earlier videos or parts
    bytes: int
    kept_for: dict[str, int]  # how many entries stay because each other manifest uses them

    def carry_out(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


def plan_pruning(view: CacheView, handle: str, imports: bool = False, shared: bool = False) -> Pruning:
    """`imports` and `shared` also give up what cannot be computed again, and what other manifests use."""
    features, cache, here = view.require(handle), view.cache, str(view.manifest.path.resolve())
    if features.imported and not imports:
        raise InputError(
            f"{features.name} was imported, so `pipe` could not make it again. To remove it, add --imports."
        )
    if features.imported:
        users = view.imports.users(features.recipe)
    else:
        users = [
            (each.manifest, {row.source_key for row in each.rows.values()})
            for each in load_records(cache.records_folder)
        ]
    current, held = view.keys_of(features), cache.held(features.recipe)
    ours, kept_for = current.union(*(keys for manifest, keys in users if manifest == here)), Counter[str]()
    kept = {(manifest, key) for manifest, keys in users if manifest != here and not shared for key in keys & ours}
    kept_for.update(manifest for manifest, key in kept if key in held)
    going = ours - {key for _, key in kept}
    files = cache.files_of(features.recipe, going)
    size = cache.bytes_of(features.recipe, going & held)
    return Pruning(features, files, len(going & held), len(going & held - current), size, dict(kept_for))
