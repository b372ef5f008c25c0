"""Entry point of `python -m tigersynth`."""

from tigersynth.cli import main

main()
