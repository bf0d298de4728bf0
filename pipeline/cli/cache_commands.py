"""The commands that look after the cache, and take things out of it."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cache import DEFAULT_CACHE
from data_manifests import DEFAULT_MANIFEST, InputError
from data_manifests.errors import bullet_list, count, some
from pipeline.cli.app import app
from pipeline.extractors import EXTRACTORS
from pipeline.terminal.commands import (
    CacheOption,
    JsonOption,
    ManifestOption,
    RecordOption,
    exit_on_failures,
    open_view,
    print_table,
    reporting,
)

if TYPE_CHECKING:
    from cache.upkeep import Pruning
    from cache.view import CacheView


@app.command()
@reporting
def status(
    as_json: JsonOption = False,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Show which features the cache holds for the manifest, and why any are missing or stale."""
    from rich.filesize import decimal

    from cache.coverage import coverage
    from pipeline.stages import restore_stage

    view = open_view(manifest, cache, record)
    lines = coverage(view)
    ours = [each for each in view.cache.feature_sets() if each.recipe.extractor in EXTRACTORS]
    shown = {f"{line.name}@{line.key}": line for line in lines}
    stale = {each.handle: restore_stage(each).staleness(view.cache) for each in ours if each.handle in shown}
    if as_json:
        print(json.dumps([vars(line) | {"stale": stale.get(handle)} for handle, line in shown.items()], indent=2))
        return
    if not lines:
        print(f"The cache {cache} holds nothing for {manifest} yet. See `pipe --help` for the extract commands.")
        return
    table = [
        [each.name, each.key, str(each.done), str(each.missing), decimal(each.bytes), each.command] for each in lines
    ]
    print_table([["name", "key", "done", "missing", "size", "made by"], *table])
    for handle, line in shown.items():
        reasons = [f"{count(len(ids), 'video')} ({some(ids)}): {reason}" for reason, ids in line.reasons.items()]
        if stale.get(handle):
            reasons.insert(0, f"It can be read, but not added to: {stale[handle]}.")
        if reasons:
            print(f"\n{handle}\n{bullet_list(reasons)}")


@app.command("verify")
@reporting
def verify_command(
    names: Annotated[list[str] | None, typer.Argument(help="NAME or NAME@KEY. [default: all]")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Check every checksum of the manifest's entries. A damaged entry is set aside, to be made again."""
    from cache.upkeep import verify

    view = open_view(manifest, cache, record)
    if not (results := verify(view, names or [])):
        raise InputError(f"The cache {cache} holds nothing for {manifest}, so nothing was checked.")
    failures: dict[str, str] = {}
    for each in results:
        line = f"{each.features.handle}: {each.sound:,} sound, {len(each.damaged):,} damaged"
        if each.damaged:
            line += f"; make them again with `{view.command(each.features.command)}`"
        print(line)
        failures |= {id: f"{failures.get(id, '')} {reason}".strip() for id, reason in each.damaged.items()}
    exit_on_failures(view.manifest, failures)


@app.command()
@reporting
def prune(
    name: Annotated[str | None, typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    imports: Annotated[bool, typer.Option("--imports", help="Even if they were imported.")] = False,
    shared: Annotated[bool, typer.Option("--shared", help="Even those that other manifests use.")] = False,
    unused: Annotated[
        bool, typer.Option("--unused", help="Only what `heads predict` left, and superseded imports.")
    ] = False,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Delete one feature set's entries for this manifest, or those that nothing uses, after showing what will go."""
    if unused:
        plans = _shown_unused(cache, name)
    elif name:
        plans = [_shown_pruning(open_view(manifest, cache, record), name, imports, shared)]
    else:
        raise InputError("Name the features to prune, or add --unused. `pipe status` lists them.")
    if not any(plan.files for plan in plans):
        return
    try:
        agreed = yes or typer.confirm("Delete them?", err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise InputError("Nothing was deleted. Answer y, or add --yes.")
    for plan in plans:
        plan.carry_out()
    print(f"Deleted {sum(plan.entries for plan in plans):,} entries.")


def _shown_unused(cache: Path, name: str | None) -> list["Pruning"]:
    from rich.filesize import decimal

    from cache.store import Cache
    from cache.upkeep import plan_pruning_unused

    plans = plan_pruning_unused(Cache(cache), name)
    for plan in plans:
        print(f"{plan.features.handle}: {plan.entries:,} unused entries will go ({decimal(plan.bytes)}).")
    if not plans:
        print(f"The cache {cache} has no unused entries.")
    return plans


def _shown_pruning(view: "CacheView", name: str, imports: bool, shared: bool) -> "Pruning":
    from rich.filesize import decimal

    from cache.upkeep import plan_pruning

    plan = plan_pruning(view, name, imports, shared)
    print(
        f"{plan.features.handle}, for {view.manifest.path}: {plan.entries:,} entries will go ({decimal(plan.bytes)})."
    )
    if plan.stale:
        print(f"{plan.stale:,} of them are of videos or parts that it no longer has.")
    if plan.unused:
        print(f"{plan.unused:,} of them are used by no manifest. --unused removes only those.")
    for other in view.cache.feature_sets():
        if other.recipe.key == plan.features.recipe.key and other.name != plan.features.name:
            print(f"The same entries also go by the name {other.name}.")
    for user, entries in plan.kept_for.items():
        print(f"{entries:,} stay, because {user} uses them too. --shared removes those as well.")
    if plan.entries and view.sources.absent and not plan.features.imported:
        absent = count(len(view.sources.absent), "video")
        print(f"{absent} cannot be found here, so their entries cannot be made again.")
    return plan


@app.command()
@reporting
def export(
    name: Annotated[str, typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")],
    out: Annotated[Path, typer.Option(help="The folder to write to; or for tracks and group, FILE.csv.")],
    array: Annotated[str | None, typer.Option(help="Which array, such as times. [default: the main one]")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Write cached features as one <id>.npy for each video; or tracks or group measures as one table."""
    view = open_view(manifest, cache, record)
    if out.suffix.lower() == ".csv":
        from pipeline.exporting import export_table

        if array:
            raise InputError("--array is for .npy files. Leave it out, or give --out a folder.")
        failures = export_table(view, name, out)
        print(f"Wrote {count(len(view.manifest.rows) - len(failures), 'video')} to {out}")
    else:
        failures = view.export(name, out, array)
        print(f"Wrote {count(len(view.manifest.rows) - len(failures), 'file')} to {out}")
    exit_on_failures(view.manifest, failures)


@app.command()
@reporting
def show(
    name: Annotated[str, typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")],
    id: Annotated[str, typer.Argument(help="A row's id, or its video as the manifest has it.")],
    out: Annotated[Path, typer.Option(help="The picture to write: .png, .jpg, .svg or .pdf.")],
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Draw one video's entry: flow in colour; boxes, tracks or maps on its frames; or features over time."""
    from pipeline.pictures.entries import show_entry

    show_entry(open_view(manifest, cache, record), name, id, out)
    print(f"Wrote {out}")


@app.command("pack")
@reporting
def pack_command(
    names: Annotated[list[str], typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")],
    out: Annotated[Path, typer.Option(help="The folder to make.")],
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Copy the manifest, its annotations and just its entries to a folder in which `heads` works without the videos."""
    from rich.filesize import decimal

    from cache.packing import pack
    from pipeline.copies.fingerprinting import take_missing_fingerprints

    view = open_view(manifest, cache, record)
    take_missing_fingerprints(view, view.manifest.rows)
    packed = pack(view, names, out)
    print(f"Packed {packed.entries:,} entries ({decimal(packed.bytes)}) and their manifest in {out}")
    exit_on_failures(view.manifest, packed.failures)
