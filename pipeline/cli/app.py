"""What the commands register themselves with."""

from pipeline.terminal.commands import new_app

app = new_app("Run the heavy networks over your videos once, and cache their outputs.")
