"""`report.html`: one file with no script and no link to anything outside it."""

import logging
from pathlib import Path
from typing import Any

import jinja2

from cache.features import open_view
from cache.files import write_bytes
from data_manifests import InputError
from heads.reporting import label, measures, polygons, score, segments, summary
from heads.reporting.material import ReportMaterial
from heads.results.outcomes import of_split
from heads.runs import Run
from heads.runs.folder import RunFolder
from heads.runs.leaks import refuse_changed_imports
from heads.runs.model import Model
from heads.runs.stretches import as_cut_by

__all__ = ["ReportMaterial", "remake_report", "write_page", "write_report"]

log = logging.getLogger("groupact")
SECTIONS = {"score": score, "label": label, "segments": segments, "polygons": polygons}  # each has a template too


def write_report(run: Run, material: ReportMaterial) -> Path:
    split = "test" if "test" in run.metrics else "val"
    material.has_learnt = run.has_learnt
    if run.history.losses and not run.has_learnt:
        material.left_out["No attention is drawn, because nothing shows that the network learnt anything."] = None
    shown_split = "held-out" if "held_out_folds" in run.metrics.get(split, {}) else split
    context: dict[str, Any] = {"run": run, "split": shown_split, **summary.context(run)}
    if outcomes := of_split(run.outcomes, split):
        first_seed = [each for each in outcomes if each.seed == outcomes[0].seed]
        context["task"] = SECTIONS[run.task.column].context(run, run.metrics[split], first_seed, material)
    context["rests_on"] = measures.context(run, material)
    write_page(run.report, "report.html", context | {"left_out": material.left_out})
    return run.report


def write_page(path: Path, template: str, context: dict[str, Any]) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    write_bytes(path, pages.get_template(template).render(context).encode(errors="replace"))


def remake_report(
    run_path: str | Path,
    manifest: Path | None = None,
    cache: Path | None = None,
    record: str | None = None,
    device: str | None = None,
) -> Path:
    """`heads report`. The figures always come from the outcomes that the run saved."""
    run = Run.load(run_path)
    material = ReportMaterial(None)
    try:
        view = as_cut_by(run.description, open_view(*RunFolder(run.path).locate(manifest, cache), record))
        material = ReportMaterial(view)
        if not run.members:
            model = Model.load(run.path, device)
            refuse_changed_imports(model.description, view)
            rows = [row for each in run.outcomes if (row := material.row_of(each))]
            material = ReportMaterial(view, model, model.new_examples(view, model.cached(view, rows), extract=False))
    except InputError as error:
        if manifest and not material.view:
            raise
        log.info(f"Leaving out what needs the model's inputs: {error}")
    write_report(run, material)
    for line in material.left_out:
        log.info(line)
    return run.report
