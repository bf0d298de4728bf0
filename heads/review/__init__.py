"""`heads review`: what in a manifest is worth a second look, and what to label next."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cache.features import open_view
from cache.files import write_bytes
from cache.view import CacheView
from data_manifests import InputError
from data_manifests.errors import refuse_overwriting
from data_manifests.table import as_csv
from heads.reporting import write_page
from heads.reporting.material import THUMBNAIL_SIDE, jpeg_uri
from heads.results.wording import TextTable
from heads.review import footage, targets
from heads.review.findings import COLUMNS, Finding, Kind
from heads.review.next_labels import to_label_next
from heads.review.second_opinion import SecondOpinion
from heads.runs import Run
from heads.runs.folder import RunFolder
from pipeline.events.names import unused
from pipeline.sampling import three_moments
from pipeline.video.reading import UnreadableRow, frames_at, opened

PRINTED, PICTURED = 10, 20  # findings of each kind
TITLES = {
    Kind.wrong: "Likely wrong",
    Kind.copy: "Copies",
    Kind.unfamiliar: "Unfamiliar videos",
    Kind.next: "Label these next",
}


@dataclass(frozen=True)
class Review:
    findings: list[Finding]  # the most pressing first
    table: Path

    @property
    def page(self) -> Path:
        return self.table.with_suffix(".html")

    def of_kind(self, kind: Kind) -> list[Finding]:
        return [each for each in self.findings if each.kind == kind]

    def tables(self) -> list[TextTable]:
        shown = [each for kind in TITLES for each in self.of_kind(kind)[:PRINTED]]
        lines = [
            [each.kind.value, each.row.id + (f" at {each.span[0]:.1f} s" if each.span else ""), each.reason]
            for each in shown
        ]
        return [lines] if lines else []

    def summary(self) -> list[str]:
        counts = Counter(each.kind for each in self.findings)
        return [
            "; ".join(f"{title}: {counts[kind]}" for kind, title in TITLES.items()) + ".",
            "These are a model's doubts, so look before you change anything.",
            "Correcting only the test videos that a model disputes would flatter its results.",
            f"The whole list is {self.table}, and {self.page} has frames.",
        ]


def review(
    run_path: str | Path,
    out: str | Path | None = None,
    *,
    manifest: Path | None = None,
    cache: Path | None = None,
    record: str | None = None,
    extract: bool = False,
    device: str | None = None,
) -> Review:
    """Of the manifest as it is today. No file is overwritten."""
    run = Run.load(run_path)
    table = Path(out) if out else unused(run.path / "review.html").with_suffix(".csv")
    if table.suffix.lower() != ".csv":
        raise InputError(f"--out {table} must end in .csv.")
    refuse_overwriting(table)
    refuse_overwriting(table.with_suffix(".html"))
    view = open_view(*RunFolder(run.path).locate(manifest, cache), record)

    done = Review(findings_of(SecondOpinion.of(run.description, view, extract, device)), table)
    sections = [
        {
            "title": title,
            "cases": [(each, _frames(view, each)) for each in own[:PICTURED]],
            "more": len(own[PICTURED:]),
        }
        for kind, title in TITLES.items()
        if (own := done.of_kind(kind))
    ]
    names = {"manifest": view.manifest.path.name, "run": run.path.name}
    write_page(done.page, "review.html", names | {"summary": done.summary()[:-1], "sections": sections})
    write_bytes(table, as_csv([COLUMNS, *(each.cells() for each in done.findings)]).encode())
    return done


def findings_of(opinion: SecondOpinion) -> list[Finding]:
    of_footage = [*footage.copies(opinion), *footage.unfamiliar(opinion)]
    of_targets = list(targets.BY_TASK[opinion.model.task.column](opinion))
    passed_over = {each.row.id for each in of_footage}
    passed_over |= {first.id for first, second in opinion.copies if second.split}  # its copy is labelled
    findings = [*of_targets, *of_footage, *to_label_next(opinion, passed_over)]
    return sorted(findings, key=lambda each: (list(Kind).index(each.kind), -each.strength))


def _frames(view: CacheView, finding: Finding) -> list[str]:
    """None if the video is not at hand."""
    try:
        with opened(view, finding.row) as (_, part):
            start, end = finding.span or (part.start, part.end)
        return list(map(jpeg_uri, frames_at(view, finding.row, three_moments(start, end), THUMBNAIL_SIDE)))
    except UnreadableRow:
        return []
