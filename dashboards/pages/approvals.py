"""What waits for a person."""

from ..parts import Panel, every, heading, on
from ..source import Source


def build(source: Source) -> None:
    heading("Approvals")
    panel = Panel()

    async def poll() -> str:
        return await source.render(
            "approvals", **await source.lately("approvals", source.client.approvals)
        )

    async def decided() -> str:
        source.forget()
        return await poll()

    every(3, poll, [], [panel])
    on([panel.click], decided, [], [panel], trigger_mode="always_last")
