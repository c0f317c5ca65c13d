"""Builds DocSearch's index from a command, with a progress bar."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

from ..actors.tools.docsearch import build
from ..actors.tools.docsearch.answers import Stats
from ..actors.tools.host import Host
from ..actors.tools.kinds import DocSearchSettings


async def build_with_bar(own: DocSearchSettings, host: Host) -> Stats:
    console, stages = Console(stderr=True), dict[str, TaskID]()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:

        async def show(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bar.add_task(stage)
            bar.update(stages[stage], completed=done, total=total)

        return await build(own, host, show)
