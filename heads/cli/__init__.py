"""The `heads` command. Heavy imports wait until a command needs them."""

from heads.cli import run_commands, training_commands  # noqa: F401  (each adds its commands)
from heads.cli.common import app
from pipeline.terminal.commands import run_app

__all__ = ["app", "main"]


def main() -> None:
    run_app(app)
