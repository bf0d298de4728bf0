"""The cache folder: named recipes and their entries."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cache.arrays import Arrays, StepChoice
from cache.entry import FORMAT_VERSION, CorruptFile, EntryWriter, check_entry, format_of, read_entry
from cache.files import (
    TEMPORARY,
    again_if_replaced,
    file_names,
    is_being_written,
    json_files,
    read_json,
    sweep_temporaries,
    write_bytes,
    write_json,
)
from cache.identity.digests import Digests
from cache.identity.fingerprints import Fingerprints
from cache.recipe import IMPORT, Recipe, Source
from cache.unfinished import Unfinished
from data_manifests import InputError
from data_manifests.errors import bullet_list

NAME = re.compile(r"\w[\w.-]{0,63}")
ENTRY_SUFFIX, DAMAGED_SUFFIX, OUTDATED_SUFFIX, FAILED_SUFFIX = SUFFIXES = ".h5", ".damaged", ".outdated", ".failed"


class DamagedEntry(InputError):
    """An entry failed its checks when it was read."""


@dataclass(frozen=True)
class FeatureSet:
    """A recipe under the name that users know it by, with what is needed to make more of it."""

    name: str
    recipe: Recipe
    command: str = ""  # the `pipe` command, without --manifest and --cache
    options: dict[str, Any] = field(default_factory=dict)  # the extractor's, paths included
    requested: bool = True  # False if it was made only because another stage reads it
    upstreams: tuple["FeatureSet", ...] = ()  # what its extractor reads

    @property
    def handle(self) -> str:
        return f"{self.name}@{self.recipe.key}"

    @property
    def imported(self) -> bool:
        return self.recipe.extractor == IMPORT

    def lineage(self) -> list["FeatureSet"]:
        """All that it reads, directly or not, and last itself. Each comes once, after what it reads."""
        earlier = [each for upstream in self.upstreams for each in upstream.lineage()]
        return list({each.handle: each for each in [*earlier, self]}.values())

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "recipe": self.recipe.to_json(), "upstreams": [each.to_json() for each in self.upstreams]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "FeatureSet":
        fields = dict(saved)
        if only := fields.pop("upstream", None):  # format 1 had at most one
            fields["upstreams"] = [only]
        fields["upstreams"] = tuple(map(cls.from_json, fields.get("upstreams", [])))
        fields["recipe"] = Recipe.from_json(saved["recipe"])
        return _with_rule_for_people(_with_true_first_frame(cls(**fields)))


def _with_true_first_frame(features: FeatureSet) -> FeatureSet:
    """Format 1 took `extract-patches --first` modulo --step. Its recipes say so, and its options must agree."""
    if features.recipe.extractor != "patches" or "first" not in features.options:
        return features
    asked = features.options["first"]
    first = features.recipe.settings["first"]
    command = features.command.replace(f"--first {asked}", f"--first {first}")
    return replace(features, command=command, options=features.options | {"first": first})


def _with_rule_for_people(features: FeatureSet) -> FeatureSet:
    """Format 1 had no --people. Its actors were always the most confident."""
    if features.recipe.extractor != "actors" or not features.options or "people" in features.options:
        return features
    options = features.options | {"people": "confident"}
    return replace(features, command=f"{features.command} --people confident", options=options)


SourceKeys = Callable[[FeatureSet], Set[str]]  # of the sources under which it would hold a manifest's rows


class Cache:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.records_folder = self.root / "records"
        self.imports_folder = self.root / "imports"
        self.digests = Digests(self.root / "digests")
        self.fingerprints = Fingerprints(self.root / "fingerprints")
        self._format_file = self.root / "format.json"
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"The cache {self.root} is a file. Give --cache a folder.")
        self.format_version = self._oldest_format()
        if self.format_version > FORMAT_VERSION:
            raise InputError(f"The cache {self.root} was written by a newer groupact. Upgrade to read it.")
        self._withheld: dict[str, set[str]] = defaultdict(set)  # by recipe key: outdated, on a read-only disk

    def _oldest_format(self) -> int:
        """That any of its entries may have."""
        if self._format_file.exists():
            return _parse(self._format_file, lambda saved: int(saved["version"]))
        return 1 if (self.root / "entries").exists() else FORMAT_VERSION

    def admit_format(self, version: int) -> None:
        """Before entries of that format are put in."""
        if version < self.format_version or not self._format_file.exists():
            self.format_version = min(version, self.format_version)
            write_json(self._format_file, {"version": self.format_version})

    def register(self, features: FeatureSet) -> None:
        check_name(features.name)
        self.admit_format(FORMAT_VERSION)
        path = self.root / "recipes" / f"{features.handle}.json"
        with suppress(FileNotFoundError, InputError):
            if _parse(path, FeatureSet.from_json) == features or not features.requested:
                return
        write_json(path, features.to_json())

    def feature_sets(self) -> list[FeatureSet]:
        return [_parse(path, FeatureSet.from_json) for path in json_files(self.root / "recipes")]

    def candidates(self, handle: str, keys_of: SourceKeys) -> list[FeatureSet]:
        """The feature sets that `NAME` or `NAME@KEY` may mean for these sources. A key may be shortened."""
        name, _, key = handle.partition("@")
        named = [each for each in self.feature_sets() if each.name == name and each.recipe.key.startswith(key)]
        if key:
            return named
        return [each for each in named if keys_of(each) & self._ever_held(each.recipe)]

    def only(self, candidates: list[FeatureSet], keys_of: SourceKeys) -> FeatureSet:
        """The single candidate. With several, stop and show how they differ."""
        if len(candidates) == 1:
            return candidates[0]
        facts = [each.recipe.facts() for each in candidates]
        names = dict.fromkeys(name for each in facts for name in each)
        differing = [name for name in names if any(each.get(name) != facts[0].get(name) for each in facts)]
        lines = [
            f"{features.handle}  covers {len(keys & self.held(features.recipe))} of {len(keys)} videos;  "
            + ", ".join(f"{name}={own[name]}" for name in differing if own.get(name) is not None)
            for features, own, keys in zip(candidates, facts, map(keys_of, candidates), strict=True)
        ]
        raise InputError(
            f"{candidates[0].name!r} could mean {len(candidates)} sets of features. "
            f"Name one as NAME@KEY:\n{bullet_list(lines)}"
        )

    def entry_path(self, recipe: Recipe, source: Source) -> Path:
        return self._entries(recipe) / f"{source.key}{ENTRY_SUFFIX}"

    def held(self, recipe: Recipe) -> set[str]:
        """Keys of the sources that have an entry."""
        return self._keys(recipe, ENTRY_SUFFIX) - self._withheld[recipe.key]

    def holds(self, recipe: Recipe, source: Source) -> bool:
        return source.key not in self._withheld[recipe.key] and self.entry_path(recipe, source).exists()

    def entry_format(self, recipe: Recipe, source: Source) -> int | None:
        return format_of(self.entry_path(recipe, source))

    def set_aside_outdated(self, recipe: Recipe, source: Source) -> None:
        path = self.entry_path(recipe, source)
        try:
            path.replace(path.with_suffix(OUTDATED_SUFFIX))
        except FileNotFoundError:  # another process was quicker
            pass
        except OSError:
            self._withheld[recipe.key].add(source.key)

    def outdated(self, recipe: Recipe) -> set[str]:
        return self._keys(recipe, OUTDATED_SUFFIX) | self._withheld[recipe.key]

    def damaged(self, recipe: Recipe) -> set[str]:
        return self._keys(recipe, DAMAGED_SUFFIX)

    def failures(self, recipe: Recipe) -> dict[str, str]:
        """By source key, why its last extraction failed."""
        reasons = {}
        for key in self._keys(recipe, FAILED_SUFFIX):
            with suppress(OSError):  # another process may have swept it
                reasons[key] = (self._entries(recipe) / f"{key}{FAILED_SUFFIX}").read_text("utf-8", "replace")
        return reasons

    def note_failure(self, recipe: Recipe, source: Source, reason: str) -> None:
        with suppress(OSError):
            write_bytes(self.entry_path(recipe, source).with_suffix(FAILED_SUFFIX), reason.encode(errors="replace"))

    def files_of(self, recipe: Recipe, keys: Set[str]) -> list[Path]:
        """These sources' entries, with their marks, abandoned temporary files and unfinished pieces."""
        ours = {f"{key}{suffix}" for key in keys for suffix in SUFFIXES}
        folder = self._entries(recipe)
        files = []
        for name in file_names(folder):
            temporary = TEMPORARY.fullmatch(name)
            target = temporary["target"] if temporary else name
            if target in ours and not is_being_written(folder / name):
                files.append(folder / name)
        for key in keys & set(file_names(self._unfinished(recipe))):
            files += (self._unfinished(recipe) / key).iterdir()
        return files

    def bytes_of(self, recipe: Recipe, keys: Set[str]) -> int:
        size = 0
        folder = self._entries(recipe)
        for key in keys:
            with suppress(FileNotFoundError):
                size += os.path.getsize(f"{folder}/{key}{ENTRY_SUFFIX}")  # noqa: PTH202  (pathlib is slow over 100,000)
        return size

    def writer(self, recipe: Recipe, source: Source) -> EntryWriter:
        return EntryWriter(self.entry_path(recipe, source), recipe, source)

    def unfinished(self, recipe: Recipe, source: Source, origin: int = 0) -> Unfinished:
        return Unfinished(self._unfinished(recipe) / source.key, recipe, source, origin)

    def read(
        self, features: FeatureSet, source: Source, names: Iterable[str] | None = None, rows: StepChoice = slice(None)
    ) -> Arrays:
        """An entry's arrays, checked. A damaged entry is set aside, so that extraction makes it again."""
        with self._setting_aside(features, source) as path:
            return again_if_replaced(lambda: read_entry(path, features.recipe, source, names, rows))

    def check(self, features: FeatureSet, source: Source) -> None:
        with self._setting_aside(features, source) as path:
            again_if_replaced(lambda: check_entry(path, features.recipe, source))

    @contextmanager
    def _setting_aside(self, features: FeatureSet, source: Source) -> Iterator[Path]:
        path = self.entry_path(features.recipe, source)
        try:
            yield path
        except CorruptFile as error:
            try:
                path.replace(path.with_suffix(DAMAGED_SUFFIX))
                remedy = "It has been set aside"
            except OSError:
                remedy = "It could not be set aside, so delete it"
            raise DamagedEntry(f"The {features.name} entry {path} is damaged: {error}. {remedy}.") from None

    def sweep(self, recipe: Recipe) -> None:
        """Delete the marks of entries that now exist, and what killed writers left."""
        marked = self.damaged(recipe) | self.outdated(recipe) | self._keys(recipe, FAILED_SUFFIX)
        for file in self.files_of(recipe, marked & self.held(recipe)):
            with suppress(OSError):
                if file.suffix != ENTRY_SUFFIX:
                    file.unlink()
        sweep_temporaries(self._entries(recipe))
        for key in file_names(self._unfinished(recipe)):
            if (self._entries(recipe) / f"{key}{ENTRY_SUFFIX}").exists():
                shutil.rmtree(self._unfinished(recipe) / key, ignore_errors=True)

    def _unfinished(self, recipe: Recipe) -> Path:
        return self.root / "unfinished" / recipe.key

    def _entries(self, recipe: Recipe) -> Path:
        return self.root / "entries" / recipe.key

    def _ever_held(self, recipe: Recipe) -> set[str]:
        return self.held(recipe) | self.damaged(recipe) | self.outdated(recipe)

    def _keys(self, recipe: Recipe, suffix: str) -> set[str]:
        return {name.removesuffix(suffix) for name in file_names(self._entries(recipe)) if name.endswith(suffix)}


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(f"The name {name!r} must be 1 to 64 letters, digits, dots, dashes or underscores.")


def _parse(path: Path, parse: Callable[[Any], Any]) -> Any:
    try:
        return parse(read_json(path))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it and repeat the `pipe` command; no entry is lost.") from None
