"""The `pipe` command. Heavy imports wait until a command needs them."""

import dataclasses
import inspect
import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from cache import DEFAULT_CACHE, with_paths
from data_manifests import DEFAULT_MANIFEST, InputError
from data_manifests.errors import bullet_list, count
from data_manifests.importers import IMPORTERS, write_manifest
from data_manifests.importers.base import some
from data_manifests.options import flag, parse_assignments
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.terminal import (
    CacheOption,
    DeviceOption,
    JsonOption,
    ManifestOption,
    RecordOption,
    exit_on_failures,
    new_app,
    open_view,
    print_table,
    reporting,
    run_app,
)

log = logging.getLogger("groupact")
app = new_app("Run the heavy networks over your videos once, and cache their outputs.")

PresetOption = Annotated[str | None, typer.Option("--preset", help="A paper's values: logo, nba or volleyball.")]
BatchSizeOption = Annotated[int | None, typer.Option("--batch-size", min=1, max=4096, help="Changes only the speed.")]
WorkersOption = Annotated[int | None, typer.Option("--workers", min=1, max=256, help="Videos decoded at once.")]
OWN_TO_ONE_STAGE = ("model", "weights")  # the same value cannot suit two stages


@app.command("manifest")
@reporting
def manifest_command(
    source: Annotated[Path, typer.Argument(help="A known data set, or a folder whose sub-folders become labels.")],
    format: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(IMPORTERS)}. [default: recognised from the folder]")
    ] = None,
    split: Annotated[int | None, typer.Option(min=0, help="Which fold, where there are several.")] = None,
    fps: Annotated[float | None, typer.Option(min=0.001, max=1000, help="For mstcn: rows a second.")] = None,
    category: Annotated[
        list[str] | None, typer.Option(help="Keep only this category or group; * is a wildcard. May be repeated.")
    ] = None,
    table: Annotated[Path | None, typer.Option(help="Your own CSV or .xlsx, to join to the folder's videos.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="OURS=YOURS", help="Its header for a column, such as video=File.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The file to write. [default: --manifest]")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
) -> None:
    """Write a manifest for a folder of videos or a known data set."""
    categories = [name.strip() for each in category or [] for name in each.split(",")]
    columns = parse_assignments(column or [], "--column")
    format, listing = write_manifest(
        source, out or manifest, format, split=split, fps=fps, categories=categories, table=table, columns=columns
    )
    print(f"Wrote {out or manifest} with {count(len(listing.rows), 'video')}, read in the {format} layout.")
    for line in [*listing.omissions(), *listing.warnings]:
        log.warning(line)
    for line in listing.notes:
        log.info(line)
    if listing.next_command:
        print(f"Next:\n  {with_paths(listing.next_command, out or manifest, cache)}")


@app.command("import")
@reporting
def import_command(
    name: Annotated[str, typer.Argument(help="What to call these features.")],
    path: Annotated[Path, typer.Argument(help="A folder of <id>.npy, or one .npz, .h5 or .pkl keyed by id.")],
    channels_first: Annotated[bool, typer.Option("--channels-first", help="The arrays are (width, rows).")] = False,
    fps: Annotated[float | None, typer.Option(help="Rows a second.")] = None,
    spread: Annotated[bool, typer.Option("--spread", help="The rows are spread evenly over each video.")] = False,
    boxes: Annotated[str | None, typer.Option(help="For (rows, actors, width) arrays: NAME of their boxes.")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
) -> None:
    """Store features that were made elsewhere. Joins and segments need --fps or --spread."""
    from pipeline.importing import import_features

    view = open_view(manifest, cache, None)
    done = import_features(view, name, path, channels_first=channels_first, fps=fps, spread=spread, boxes=boxes)
    rows = sorted(shape[0] for shape in done.shapes.values())
    lengths = f"{rows[0]:,} to " * (rows[0] < rows[-1]) + count(rows[-1], "row")
    width = " x ".join(map(str, next(iter(done.shapes.values()))[1:]))
    print(f"{done.features.handle}: {len(rows):,} imported, each {lengths} of {width}")
    if done.kept:
        log.warning(f"{path} lacks {count(done.kept, 'row')} of the manifest; their earlier import is kept.")
    if done.unused:
        log.info(f"Left out {count(done.unused, 'array')} that no row of the manifest names.")
    exit_on_failures(view.manifest, done.failures)


def _with_options_of(kinds: Iterable[type[Extractor]]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command's `**options` one flag for each of these extractors' fields. An unused flag is None."""
    kinds = list(kinds)
    parameters = []
    for name, field in {field.name: field for kind in kinds for field in dataclasses.fields(kind)}.items():
        owners = [kind.kind for kind in kinds if name in kind.option_names()]
        choices = [choice for choice in get_args(field.type) if isinstance(choice, str)]
        help, metavar = field.metadata["help"], "|".join(choices) or name.upper()
        if len(kinds) > 1:
            help, metavar = f"For {', '.join(owners)}.", name.upper()
        elif field.default not in (None, False):
            help += f" [default: {field.default}]"
        declared = typer.Option(flag(name), help=help, metavar=None if field.type is bool else metavar)
        annotation = Annotated[bool | None, declared] if field.type is bool else Annotated[str | None, declared]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        fixed = list(inspect.signature(command).parameters.values())[:-1]
        command.__signature__ = inspect.Signature(sorted([*parameters, *fixed], key=lambda each: each.kind))  # type: ignore[attr-defined]
        return command

    return decorate


def _add_extract_command(kind: type[Extractor]) -> None:
    @app.command(f"extract-{kind.kind}", help=kind.__doc__)
    @reporting
    @_with_options_of([kind])
    def extract_one(
        *,
        preset: PresetOption = None,
        name: Annotated[str | None, typer.Option(help="What to call these features, if not the usual name.")] = None,
        manifest: ManifestOption = DEFAULT_MANIFEST,
        cache: CacheOption = DEFAULT_CACHE,
        record: RecordOption = None,
        device: DeviceOption = None,
        batch_size: BatchSizeOption = None,
        workers: WorkersOption = None,
        **options: Any,
    ) -> None:
        extractor = kind.configure(_given(options), preset)
        named = {extractor.default_name if name is None else name: extractor}
        _extract(named, manifest, cache, record, device=device, batch_size=batch_size, workers=workers)


for _kind in EXTRACTORS.values():
    _add_extract_command(_kind)


@app.command("extract")
@reporting
@_with_options_of(EXTRACTORS.values())
def extract_several(
    stages: Annotated[list[str], typer.Argument(help=f"Any of {', '.join(EXTRACTORS)}.")],
    *,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="STAGE.OPTION=VALUE", help="An option, or the name, of one stage."),
    ] = None,
    preset: PresetOption = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
    device: DeviceOption = None,
    batch_size: BatchSizeOption = None,
    workers: WorkersOption = None,
    **options: Any,
) -> None:
    """Run several extractors from one decode. An option goes to every stage that has it."""
    extractors = _configure_stages(stages, _given(options), parse_assignments(assignments or []), preset)
    _extract(extractors, manifest, cache, record, device=device, batch_size=batch_size, workers=workers)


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
    lines, ours = coverage(view), [each for each in view.cache.feature_sets() if each.recipe.extractor in EXTRACTORS]
    shown = {f"{line.name}@{line.key}": line for line in lines}
    stale = {each.handle: restore_stage(each).staleness(view) for each in ours if each.handle in shown}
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
        remedy = f"; make them again with `{view.command(each.features.command)}`" * bool(each.damaged)
        print(f"{each.features.handle}: {each.sound:,} sound, {len(each.damaged):,} damaged{remedy}")
        failures |= {id: f"{failures.get(id, '')} {reason}".strip() for id, reason in each.damaged.items()}
    exit_on_failures(view.manifest, failures)


@app.command()
@reporting
def prune(
    name: Annotated[str, typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    imports: Annotated[bool, typer.Option("--imports", help="Even if they were imported.")] = False,
    shared: Annotated[bool, typer.Option("--shared", help="Even those that other manifests use.")] = False,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Delete one feature set's entries for this manifest, after showing what will go."""
    from rich.filesize import decimal

    from cache.upkeep import plan_pruning

    view = open_view(manifest, cache, record)
    plan = plan_pruning(view, name, imports, shared)
    stale = f", {plan.stale:,} of them of videos or parts that it no longer has" * bool(plan.stale)
    print(f"{plan.features.handle}, for {manifest}: {plan.entries:,} entries will go ({decimal(plan.bytes)}){stale}.")
    for other in view.cache.feature_sets():
        if other.recipe == plan.features.recipe and other.name != plan.features.name:
            print(f"The same entries also go by the name {other.name}.")
    for user, entries in plan.kept_for.items():
        print(f"{entries:,} stay, because {user} uses them too. --shared removes those as well.")
    if plan.entries and view.sources.absent and not plan.features.imported:
        print(
            f"{count(len(view.sources.absent), 'video')} cannot be found here, so their entries cannot be made again."
        )
    if not plan.files:
        return
    try:
        agreed = yes or typer.confirm("Delete them?", err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise InputError("Nothing was deleted. Answer y, or add --yes.")
    plan.carry_out()
    print(f"Deleted {plan.entries:,} entries.")


@app.command()
@reporting
def export(
    name: Annotated[str, typer.Argument(help="NAME or NAME@KEY, as `pipe status` shows them.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    array: Annotated[str | None, typer.Option(help="Which array, such as times. [default: the main one]")] = None,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
    record: RecordOption = None,
) -> None:
    """Write cached features as one <id>.npy for each video."""
    view = open_view(manifest, cache, record)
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
    """Draw one video's entry: flow in colour, boxes or maps on its frames, or clip features over time."""
    from pipeline.pictures.entries import show_entry

    show_entry(open_view(manifest, cache, record), name, id, out)
    print(f"Wrote {out}")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _configure_stages(
    stages: list[str], shared: dict[str, Any], assigned: dict[str, str], preset: str | None
) -> dict[str, Extractor]:
    for stage in stages:
        if stage not in EXTRACTORS:
            raise InputError(
                f"There is no stage {stage!r}. Choose from: {', '.join(EXTRACTORS)}; or add --plugin FILE."
            )
    values: dict[str, dict[str, Any]] = {stage: {} for stage in stages}
    for name, value in shared.items():
        owners = [stage for stage in values if name in EXTRACTORS[stage].option_names()]
        if not owners:
            raise InputError(f"{flag(name)} is not an option of {' or '.join(values)}.")
        if len(owners) > 1 and name in OWN_TO_ONE_STAGE:
            raise InputError(
                f"{flag(name)} could be for {' or '.join(owners)}. Write --set {owners[0]}.{name}={value}."
            )
        for stage in owners:
            values[stage][name] = value
    for target, value in assigned.items():
        stage, _, name = target.partition(".")
        if stage not in values or not name:
            raise InputError(f"--set {target}: write STAGE.OPTION=VALUE, where STAGE is {' or '.join(values)}.")
        values[stage][name] = value

    with_preset = [stage for stage in values if preset in EXTRACTORS[stage].presets] or list(values)
    given_names = {stage: own.pop("name", None) for stage, own in values.items()}
    made = {
        stage: EXTRACTORS[stage].configure(own, preset if stage in with_preset else None)
        for stage, own in values.items()
    }
    names = {stage: given_names[stage] or extractor.default_name for stage, extractor in made.items()}
    if len(set(names.values())) < len(names):
        raise InputError("Two stages have the same name. Give each its own with --set STAGE.name=NAME.")
    extractors = {}
    for stage, extractor in made.items():
        if (wanted := extractor.upstream()) and wanted.option not in values[stage] and wanted.default.kind in names:
            extractor = dataclasses.replace(extractor, **{wanted.option: names[wanted.default.kind]})  # type: ignore[arg-type]
        extractors[names[stage]] = extractor
    return extractors


def _extract(extractors: dict[str, Extractor], manifest: Path, cache: Path, record: str | None, **speed: Any) -> None:
    from pipeline.extraction import extract

    view = open_view(manifest, cache, record)
    outcome = extract(view, extractors, **speed)
    for stage in outcome.stages:
        print(stage)
    exit_on_failures(view.manifest, outcome.failures)


def main() -> None:
    run_app(app)
