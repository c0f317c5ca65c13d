"""`python -m missionlog.serve` is the `missionlog` command."""

from .cli import main

main()
