"""The agent that joins the analysers' findings into one report."""

from collections import Counter

from missionlog.actors import Context

SHOWN = 5


def _report(ctx: Context, shown: int | None) -> str:
    sources = [data for name, data in ctx.files.items() if name.endswith(".py")]
    lines = sum(len(data.splitlines()) for data in sources)
    findings = [finding for found in ctx.inputs.values() for finding in found]
    parts = [f"# Review of {len(sources):,} files, {lines:,} lines: {len(findings):,} findings"]
    weights: Counter[str] = Counter()
    for finding in findings:
        weights[finding["file"]] += finding["weight"]
    if weights:
        parts.append(
            "Look first at " + ", ".join(f"`{f}`" for f, _ in weights.most_common(3)) + "."
        )
    for agent, found in ctx.inputs.items():
        ranked = sorted(found, key=lambda f: (-f["weight"], f["file"], f["line"]))
        items = [
            f"- `{f['file']}:{f['line']}` {f['message']} ({f['rule']})" for f in ranked[:shown]
        ]
        if len(items) < len(found):
            items.append(f"- and {len(found) - len(items):,} more in review.md")
        parts += [f"## {agent}: {len(found):,}", "\n".join(items) or "Nothing found."]
    return "\n\n".join(parts) + "\n"


async def review(ctx: Context) -> str:
    await ctx.save("review.md", _report(ctx, None))
    return _report(ctx, SHOWN)
