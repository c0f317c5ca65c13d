"""The agent card, with each agent as a skill."""

from importlib.metadata import version

from a2a.types import a2a_pb2 as a2a
from starlette.requests import Request

from ...actors.settings import Settings
from .messages import default_agent

_MODES = ["text/plain", "application/json", "application/octet-stream"]


def origin_of(request: Request) -> str:
    """Where the caller reached the gateway. Only that caller is told, so it needs no proof."""

    def forwarded(name: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()

    scheme = "https" if forwarded("proto").lower() == "https" else request.url.scheme
    return f"{scheme}://{forwarded('host') or request.url.netloc}"


def card(settings: Settings, origin: str, guarded: bool) -> a2a.AgentCard:
    skills = [
        a2a.AgentSkill(
            id=name,
            name=name,
            description=agent.description or f"An agent of kind {agent.kind}",
            tags=[agent.kind],
        )
        for name, agent in settings.agents.items()
    ]
    made = a2a.AgentCard(
        name="Missionlog",
        description=(
            "Runs each message as a durable mission. To choose a skill, begin the text with @ and"
            " its id, or put the id in the metadata as `agent`. Otherwise the skill"
            f" `{default_agent(settings)}` answers. A data part with a `workflow` is a mission."
        ),
        version=version("missionlog"),
        supported_interfaces=[
            a2a.AgentInterface(
                url=f"{origin}/a2a", protocol_binding="JSONRPC", protocol_version="1.0"
            )
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=skills,
    )
    if guarded:
        made.security_schemes["token"].http_auth_security_scheme.scheme = "Bearer"
        made.security_requirements.add().schemes["token"].SetInParent()
    return made
