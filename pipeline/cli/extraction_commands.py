"""The commands that run networks. Their options are the extractors' fields."""

import dataclasses
import inspect
import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from cache import DEFAULT_CACHE
from data_manifests import DEFAULT_MANIFEST, InputError, read_manifest
from data_manifests.options import flag, parse_assignments
from pipeline.cli.app import app
from pipeline.extractors import EXTRACTORS, Extractor
from pipeline.terminal.commands import (
    SOME_VIDEOS_FAILED,
    CacheOption,
    JsonOption,
    ManifestOption,
    RecordOption,
    exit_on_failures,
    print_table,
    reporting,
)

log = logging.getLogger("groupact")


PresetOption = Annotated[str | None, typer.Option("--preset", help="A paper's values: logo, nba or volleyball.")]
BatchSizeOption = Annotated[int | None, typer.Option("--batch-size", min=1, max=4096, help="Changes only the speed.")]
WorkersOption = Annotated[int | None, typer.Option("--workers", min=1, max=256, help="Videos decoded at once.")]
DevicesOption = Annotated[
    str | None,
    typer.Option("--device", help="cpu, cuda, cuda:N or mps; several with commas; or all. [default: the best]"),
]
ShardOption = Annotated[str | None, typer.Option(metavar="I/N", help="Do only the I-th of N parts, from 0.")]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS|local", help="Share the work out over a Ray cluster.")]
OWN_TO_ONE_STAGE = ("model", "weights")  # the same value cannot suit two stages


def _with_options_of(kinds: Iterable[type[Extractor]]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command's `**options` one flag for each of these extractors' fields. An unused flag is None."""
    kinds = list(kinds)
    parameters = []
    for name, field in {field.name: field for kind in kinds for field in dataclasses.fields(kind)}.items():
        owners = [kind.kind for kind in kinds if name in kind.option_names()]
        choices = [choice for choice in get_args(field.type) if isinstance(choice, str)]
        help = field.metadata["help"]
        metavar = "|".join(choices) or name.upper()
        if len(kinds) > 1:
            help = f"For {', '.join(owners)}."
            metavar = name.upper()
        elif field.default not in (None, False, ""):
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
        device: DevicesOption = None,
        shard: ShardOption = None,
        ray: RayOption = None,
        batch_size: BatchSizeOption = None,
        workers: WorkersOption = None,
        **options: Any,
    ) -> None:
        extractor = kind.configure(_given(options), preset)
        named = {extractor.default_name if name is None else name: extractor}
        _extract(named, manifest, cache, record, shard, device=device, batch_size=batch_size, workers=workers, ray=ray)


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
    device: DevicesOption = None,
    shard: ShardOption = None,
    ray: RayOption = None,
    batch_size: BatchSizeOption = None,
    workers: WorkersOption = None,
    **options: Any,
) -> None:
    """Run several extractors from one decode. An option goes to every stage that has it."""
    extractors = _configure_stages(stages, _given(options), parse_assignments(assignments or []), preset)
    _extract(extractors, manifest, cache, record, shard, device=device, batch_size=batch_size, workers=workers, ray=ray)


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
    return {names[stage]: extractor.beside(names, values[stage]) for stage, extractor in made.items()}


def _extract(
    extractors: dict[str, Extractor], manifest: Path, cache: Path, record: str | None, shard: str | None, **speed: Any
) -> None:
    from cache.store import Cache
    from cache.view import CacheView
    from pipeline.cluster.shards import shard_of
    from pipeline.extraction import extract

    listed = read_manifest(manifest) if shard is None else shard_of(read_manifest(manifest), shard)
    if not listed.rows:
        print(f"Shard {shard} has no videos, because there are too few for so many shards.")
        return
    view = CacheView(listed, Cache(cache), record)
    summary = extract(view, extractors, **speed)
    for stage in summary.stages:
        print(stage)
    exit_on_failures(view.manifest, summary.failures)


@app.command("models")
@reporting
def models_command(
    download: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Fetch it now: a listed name, all, hf:REPO or timm:NAME.")
    ] = None,
    as_json: JsonOption = False,
    manifest: ManifestOption = DEFAULT_MANIFEST,
    cache: CacheOption = DEFAULT_CACHE,
) -> None:
    """List the models, or download their weights ahead for nodes that have no network."""
    from pipeline.extractors import catalogue

    if download:
        files, failures = catalogue.download(download)
        print("".join(f"{file}\n" for file in files), end="")
        for name, reason in failures.items():
            log.warning(f"{name}: {reason}")
        raise typer.Exit(SOME_VIDEOS_FAILED if failures else 0)
    listed = [each.described() for each in catalogue.models()]
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    words = {None: "-", True: "yes", False: "no"}
    columns = ["name", "width", "downloaded", "licence", "source"]
    print_table([columns, *([words.get(each[name], str(each[name])) for name in columns] for each in listed)])  # type: ignore[call-overload]
