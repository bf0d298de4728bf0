"""Which task a head that serves several is meant for."""

from collections.abc import Collection

from data_manifests import InputError, Manifest

FEW_WHOLE_NUMBERS = 5  # different ones in a column, which may then be the numbers of classes


def task_for(manifest: Manifest, target: str | None, tasks: Collection[str]) -> str:
    """Never a guess between two."""
    if target and target.casefold() in tasks:
        return target.casefold()
    if target:
        return _by_values(manifest, target)
    filled = [task for task in tasks if any(getattr(row, task) is not None for row in manifest.rows)]
    if not filled:
        raise InputError(f"{manifest.path} has no column {' or '.join(tasks)} with values. Add one, or give --target.")
    if len(filled) > 1:
        raise InputError(f"{manifest.path} has {' and '.join(filled)}. Say which to learn, as with --task {filled[0]}.")
    return filled[0]


def _by_values(manifest: Manifest, target: str) -> str:
    texts = {row.label for row in manifest.with_target("label", target).rows if row.label}
    try:
        numbers = {row.score for row in manifest.with_target("score", target).rows if row.score is not None}
    except InputError:
        if sum(text.lstrip("+-")[:1].isdigit() for text in texts) <= len(texts) / 2:
            return "label"
        problem = "is mostly numbers, but not all"
    else:
        if len(numbers) > FEW_WHOLE_NUMBERS or not all(number.is_integer() for number in numbers):
            return "score"
        problem = f"has only {len(numbers)} whole numbers, which could be scores or classes"
    raise InputError(f"The column {target} {problem}. Add --task score or --task label.")
