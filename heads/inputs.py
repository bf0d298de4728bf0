"""Finding a head's inputs in the cache, or saying how to make them."""

from collections.abc import Callable, Mapping, Sequence

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count
from heads.examples import Example, join_by_time
from pipeline.extraction import require_videos, run_stages
from pipeline.extractors import EXTRACTORS
from pipeline.stages import plan_stages, restore_stage

# The arrays that each kind of input must have, with their number of axes.
ARRAYS_BY_ROLE = {"backbone": {"features": 2}, "actors": {"features": 3, "boxes": 3, "valid": 2}}

Consent = Callable[[str], bool]  # given the description of what is missing: extract it now?


def gather_features(
    view: CacheView, wanted: Mapping[str, str | FeatureSet], rows: Sequence[Row], consent: Consent, device: str | None
) -> dict[str, FeatureSet]:
    """Each role's feature set, with an entry for every row."""
    view.sources.require_agreement()
    found = {role: view.find(each) if isinstance(each, str) else each for role, each in wanted.items()}
    absent = {role: str(wanted[role]) for role, features in found.items() if features is None}
    for role, name in absent.items():
        if name not in EXTRACTORS:
            kind = role if role in EXTRACTORS else "i3d"
            command = view.command(f"pipe extract-{kind} --name {name.partition('@')[0]}")
            raise InputError(f"{view.not_found(name)} Check --{role}, or make them, for example with:\n  {command}")
    present = {role: features for role, features in found.items() if features}
    for role, features in present.items():
        _check_role(view, role, features, rows)
    _require_sources(view, rows)
    partial = {each.handle: (each, gaps) for each in present.values() if (gaps := view.missing(each, rows))}
    if not absent and not partial:
        return present

    problems = [view.not_found(name) for name in absent.values()]
    problems += [_describe_gaps(features, gaps) for features, gaps in partial.values()]
    commands = [f"pipe extract-{name}" for name in absent.values()] + [each.command for each, _ in partial.values()]
    message = "\n".join([*problems, "Make them with:", bullet_list([view.command(each) for each in commands])])
    if not consent(message):
        raise InputError(f"{message}\nOr add --extract to this command.")

    require_videos(view)
    new = plan_stages({name: EXTRACTORS[name]() for name in absent.values()}, view)
    stages = [*new, *(restore_stage(features, view.cache) for features, _ in partial.values())]
    if failures := run_stages(view, stages, rows, device=device).failures:
        lines = [f"row {row.number} ({row.id}): {failures[row.id]}" for row in rows if row.id in failures]
        raise InputError(f"{count(len(lines), 'video')} failed. Mend them, or remove their rows:\n{bullet_list(lines)}")
    made = {stage.features.name: stage.features for stage in new}
    return gather_features(view, {role: found[role] or made[absent[role]] for role in wanted}, rows, consent, device)


def load_examples(
    view: CacheView, features: Mapping[str, FeatureSet], rows: Sequence[Row], column: str, max_rows: int | None
) -> list[Example]:
    examples = []
    for row in rows:
        entries = {role: view.read(each, row.id, [*ARRAYS_BY_ROLE[role], "times"]) for role, each in features.items()}
        inputs = join_by_time(entries, max_rows)
        examples.append(Example(row.id, row.split or "", row.category, getattr(row, column), inputs))
    return examples


def _require_sources(view: CacheView, rows: Sequence[Row]) -> None:
    lost = [f"row {row.number}: {view.sources.absent[row.id]}" for row in rows if row.id not in view.sources.known]
    if lost:
        raise InputError(
            f"{count(len(lost), 'video')} of {view.manifest.path} cannot be found, and the cache {view.cache.root} has "
            f"no record that fits. Correct the paths or --cache, or remove the rows:\n{bullet_list(lost, limit=5)}"
        )


def _check_role(view: CacheView, role: str, features: FeatureSet, rows: Sequence[Row]) -> None:
    gaps = {row.id for row in view.missing(features, rows)}
    for id in [row.id for row in rows if row.id not in gaps][:1]:
        arrays = view.read(features, id, ARRAYS_BY_ROLE[role])
        if {name: array.ndim for name, array in arrays.items()} != ARRAYS_BY_ROLE[role]:
            suitable = "one vector for each clip, such as i3d or swin" if role == "backbone" else f"pipe extract-{role}"
            raise InputError(
                f"--{role} {features.name} holds the wrong kind of features. It takes those of {suitable}."
            )


def _describe_gaps(features: FeatureSet, gaps: Sequence[Row]) -> str:
    examples = ", ".join(f"row {row.number} ({row.id})" for row in gaps[:3]) + (", ..." if len(gaps) > 3 else "")
    return (
        f"{features.handle} has no entry for {count(len(gaps), 'video')}: {examples}. "
        "They are new, changed or damaged, or they failed to extract."
    )
