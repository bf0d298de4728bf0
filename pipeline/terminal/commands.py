"""What the `pipe` and `heads` commands share: common options, notes on standard error, and exit statuses."""

import atexit
import functools
import gc
import inspect
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, cast

import typer

from data_manifests import InputError, Manifest
from data_manifests.errors import count
from pipeline.plugins import load_plugin
from pipeline.terminal.interrupts import run_until_stopped

if TYPE_CHECKING:
    from cache.view import CacheView

P = ParamSpec("P")
SOME_VIDEOS_FAILED = 1
BAD_INPUT = 2
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")

ManifestOption = Annotated[Path, typer.Option("--manifest", help="The CSV or .xlsx file that lists the videos.")]
CacheOption = Annotated[Path, typer.Option("--cache", envvar="GROUPACT_CACHE", help="The cache folder.")]
RecordOption = Annotated[
    str | None, typer.Option("--record", metavar="KEY", help="Without the videos: which of the cache's records to use.")
]
DeviceOption = Annotated[
    str | None, typer.Option("--device", help="cpu, cuda, cuda:N or mps. [default: the best here]")
]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="First run this Python file, which adds your own head or extractor."),
]
EventsOutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="A new .csv or .json; for events also .eaf, .xml (Sportscode) or .vtt."),
]
CutOption = Annotated[Path | None, typer.Option("--cut", metavar="FOLDER", help="Write a clip of each event there.")]
PadOption = Annotated[float, typer.Option("--pad", help="Seconds that a clip has before and after its event.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def new_app(help: str) -> typer.Typer:
    app = typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    version = typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")

    @app.callback()
    def options(show_version: Annotated[bool, version] = False) -> None:
        pass

    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"groupact {version('groupact')}")
        raise typer.Exit


def run_app(app: typer.Typer) -> None:
    """As a program of its own."""
    for stream in (sys.stdout, sys.stderr):  # labels and file names are in any script, whatever the locale
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    if not sys.warnoptions:  # the libraries' warnings are for their programmers; PYTHONWARNINGS=default shows them
        warnings.simplefilter("ignore")
        logging.lastResort = logging.NullHandler()
        os.environ |= {"PYTHONWARNINGS": "ignore", "HF_HUB_VERBOSITY": os.environ.get("HF_HUB_VERBOSITY", "error")}
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what a Mac's GPU lacks then runs on its CPU
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # idle threads that spin on would starve any other job
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # the same, on macOS and Windows
    gc.set_threshold(100_000)  # importing torch makes a million objects, and none of them is garbage
    atexit.register(_leave_objects_behind)
    run_until_stopped(app)


def _leave_objects_behind() -> None:
    """Freeing them at exit takes a second. Triton's bindings would list each as a leak, so nothing more is shown."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def reporting(command: Callable[P, Any]) -> Callable[P, None]:
    """Add --plugin, send notes to standard error, and turn a user's mistake into a message and exit status 2."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        log = logging.getLogger("groupact")
        notes = _Notes()
        log.addHandler(notes)
        log.setLevel(logging.ERROR if is_helper() else logging.INFO)
        try:
            for path in cast(list[Path] | None, kwargs.pop("plugin", None)) or []:
                load_plugin(path)
            command(*args, **kwargs)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(BAD_INPUT) from None
        except MemoryError:
            print(
                "Error: this machine ran out of memory. Use fewer or shorter videos, or smaller features.",
                file=sys.stderr,
            )
            raise typer.Exit(BAD_INPUT) from None
        finally:
            log.removeHandler(notes)

    plugin = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=PluginOption)
    parameters = sorted([*inspect.signature(command).parameters.values(), plugin], key=lambda each: each.kind)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def is_at_terminal() -> bool:
    """Whether a person reads the results, and not a program."""
    return sys.stdout.isatty()


def is_helper() -> bool:
    """Under torchrun, only the first process speaks."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK", "0") != "0"


def open_view(manifest: Path, cache: Path, record: str | None) -> "CacheView":
    from cache import features  # imports numpy and h5py

    return features.open_view(manifest, cache, record)


def exit_on_failures(manifest: Manifest, failures: Mapping[str, str]) -> None:
    if failures:
        print(f"{count(len(failures), 'video')} of {len(manifest.rows):,} failed:", file=sys.stderr)
        for row in manifest.rows:
            if row.id in failures:
                print(f"  {manifest.name_of(row)}: {failures[row.id]}", file=sys.stderr)
        raise typer.Exit(SOME_VIDEOS_FAILED)


def print_table(rows: list[list[str]]) -> None:
    from tabulate import tabulate

    cells = [[CONTROL_CHARACTERS.sub(" ", cell) for cell in row] for row in rows]
    print(tabulate(cells, tablefmt="plain", disable_numparse=True))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        try:
            print(prefix + record.getMessage(), file=sys.stderr)  # looked up each time: a progress bar redirects it
        except BrokenPipeError:  # as under `2>&1 | head`; the work goes on without its notes
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
