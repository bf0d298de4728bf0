"""The `pipe` command. Heavy imports wait until a command needs them."""

from pipeline.cli import cache_commands, data_commands, extraction_commands, search_command  # noqa: F401  (each adds its commands)
from pipeline.cli.app import app
from pipeline.terminal.commands import run_app

__all__ = ["app", "main"]


def main() -> None:
    run_app(app)
