"""`builtin: samples`: small read-only tools to try things with, four of which give a view."""

from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import EmbeddedResource, TextResourceContents, ToolAnnotations

from ..host import Host
from ..settings import ToolSettings


def _view(name: str, text: str, form: str = "text/html") -> list[EmbeddedResource]:
    resource = TextResourceContents(uri=f"ui://samples/{name}", mime_type=form, text=text)
    return [EmbeddedResource(resource=resource)]


def _page(name: str, **parts: str) -> list[EmbeddedResource]:
    template = files(__package__).joinpath(f"{name}.html").read_text("utf-8")
    return _view(name, Template(template).substitute(parts))


async def echo(message: str) -> str:
    """Repeat a message."""
    return message


async def add(a: int | float, b: int | float) -> int | float:
    """Add two numbers."""
    return a + b


async def greet(name: str) -> str:
    """Greet someone by name."""
    return f"Hello, {name}!"


async def show_calculator() -> Any:
    """Show the user a calculator that adds with the tool `add`."""
    return _page("calculator")


async def show_chart(title: str = "Sample data", data: dict[str, float] | None = None) -> Any:
    """Show the user a bar chart of labels and their values."""
    data = data or {"Mon": 3, "Tue": 7, "Wed": 5, "Thu": 9, "Fri": 4}
    longest = max(map(abs, data.values())) or 1
    bars = (
        f'<g transform="translate(0 {28 * row})"><text x="112" y="17" text-anchor="end">'
        f'{escape(label)}</text><rect x="120" y="2" height="20" width="{width:.1f}"/>'
        f'<text x="{126 + width:.1f}" y="17">{value:g}</text></g>'
        for row, (label, value) in enumerate(data.items())
        for width in [300 * abs(value) / longest]
    )
    return _page("chart", title=escape(title), bars="".join(bars), height=str(28 * len(data)))


async def show_website(url: str = "https://example.com") -> Any:
    """Show the user a web page in a frame."""
    if not url.startswith(("http://", "https://")) or len(url.split()) != 1:
        raise ToolError("Give one URL that begins with http:// or https://.")
    return _view("website", url, "text/uri-list")


async def show_feedback_form() -> Any:
    """Show the user a form for a rating and a comment, which come back as their next message."""
    return _page("feedback")


def server(own: ToolSettings, host: Host) -> MCPServer[Any]:
    samples = MCPServer[Any]("samples", log_level="CRITICAL")
    for tool in (echo, add, greet, show_calculator, show_chart, show_website, show_feedback_form):
        samples.add_tool(tool, annotations=ToolAnnotations(read_only_hint=True))
    return samples
