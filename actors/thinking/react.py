"""`kind: react`: a model that calls its tools directly."""

from ..context import Context
from .actions import of_tool
from .loop import solve


async def run(ctx: Context) -> str | None:
    tools, troubles = await ctx.kit.offer()
    return await solve(ctx, [of_tool(ctx, tool) for tool in tools], troubles)
