"""`pipe verify` and `pipe prune`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cache.identity.import_records import load_import_records
from cache.identity.records import Record
from cache.identity.video_records import load_records
from cache.store import Cache, DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError
from data_manifests.progress import with_progress


@dataclass(frozen=True)
class Verified:
    features: FeatureSet
    sound: int  # entries
    damaged: dict[str, str]  # the reason for each id


def verify(view: CacheView, handles: Sequence[str] = ()) -> list[Verified]:
    """Read every block of the manifest's entries, of these features or of all. A damaged entry is set aside."""
    results = []
    wanted = map(view.require, handles) if handles else map(view.as_made, view.cache.feature_sets())
    for features in wanted:
        held = view.cache.held(features.recipe)
        set_aside = view.cache.damaged(features.recipe)
        sources = view.sources_of(features)
        verdicts = dict[str, str | None]()
        for source in with_progress(sources.values(), f"Checking {features.name}"):
            if source.key in held and source.key not in verdicts:
                try:
                    view.cache.check(features, source)
                    verdicts[source.key] = None
                except DamagedEntry as error:
                    verdicts[source.key] = str(error)
            elif source.key in set_aside:
                verdicts.setdefault(source.key, "Its entry was found damaged before, and has not been made again.")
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
    unused: int  # of the entries: those that no manifest uses, from `heads predict` or a superseded import
    bytes: int
    kept_for: dict[str, int]  # how many entries stay because each other manifest uses them

    def carry_out(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)


def plan_pruning(view: CacheView, handle: str, imports: bool = False, shared: bool = False) -> Pruning:
    """`imports` and `shared` also give up what cannot be computed again, and what other manifests use."""
    features = view.require(handle)
    cache = view.cache
    here = str(view.manifest.path.resolve())
    if features.imported and not imports:
        raise InputError(
            f"{features.name} was imported, so `pipe` could not make it again. To remove it, add --imports."
        )
    users = _users(cache, features)
    current = view.keys_of(features)
    held = cache.held(features.recipe)
    ours = current | users.pop(here, set())
    unused = held - ours.union(*users.values())
    kept = {} if shared else {manifest: keys & ours for manifest, keys in users.items()}
    going = (ours | unused).difference(*kept.values())
    return Pruning(
        features,
        files=cache.files_of(features.recipe, going),
        entries=len(going & held),
        stale=len(going & held - current - unused),
        unused=len(unused),
        bytes=cache.bytes_of(features.recipe, going & held),
        kept_for={manifest: len(keys & held) for manifest, keys in kept.items() if keys & held},
    )


def plan_pruning_unused(cache: Cache, handle: str | None = None) -> list[Pruning]:
    """Of these features or of all, only the entries that no manifest uses."""
    name, _, key = (handle or "").partition("@")
    named = [each for each in cache.feature_sets() if name in ("", each.name) and each.recipe.key.startswith(key)]
    if handle and not named:
        raise InputError(f"The cache {cache.root} has no {handle!r} features.")
    plans = []
    for features in {each.recipe.key: each for each in named}.values():
        if unused := cache.held(features.recipe).difference(*_users(cache, features).values()):
            files = cache.files_of(features.recipe, unused)
            size = cache.bytes_of(features.recipe, unused)
            plans.append(Pruning(features, files, len(unused), 0, len(unused), size, kept_for={}))
    return plans


def _users(cache: Cache, features: FeatureSet) -> dict[str, set[str]]:
    """Each manifest that the cache has a record of, with the keys of its sources."""
    users: dict[str, set[str]] = defaultdict(set)
    records: Sequence[Record] = load_records(cache.records_folder)
    if features.imported:
        records = load_import_records(cache.imports_folder, features.recipe)
    for record in records:
        users[record.manifest] |= record.source_keys()
    return dict(users)
