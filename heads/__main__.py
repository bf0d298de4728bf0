"""For `torchrun -m heads train ...`."""

from heads.cli import main

main()
