"""What the commands that run missions and show them do."""

import shutil
from pathlib import Path

from ..actors import parsing, settings
from ..actors.mission import MissionSpec, file_name, for_one
from ..actors.plan import checked_plan
from ..actors.web.tickets import UNSENT
from ..events import Json
from ..events.errors import InputError
from ..gateway import AsyncClient
from . import access, live, recording, terminal, traffic
from .base import EXIT, Base, mission_id
from .terminal import coloured, out, say, table

_SANDBOX = {True: ", in bubblewrap", False: ", no sandbox", None: ""}


class Commands(Base):
    def run(self, given: str, agent: str | None, paths: list[Path]) -> None:
        mission: Json = parsing.read(Path(given)) if agent is None else for_one(agent, given)
        spec = MissionSpec.check(mission, "The mission" if agent else given)
        if paths:
            from .attachments import gather, misencoded

            mission["files"] = (mission.get("files") or []) + (attached := gather(paths))
            for name in misencoded(attached)[:10]:
                terminal.note(f"{name} is not UTF-8, so a model cannot read it. Save it as UTF-8.")

        def check() -> None:
            checked_plan(spec.workflow_json(), self._settings)

        body = access.write(self._settings, lambda c: live.launch(c, mission, self._json), check)
        self._print(body, lambda: terminal.results(body))
        raise SystemExit(EXIT.get(body["status"], 1))

    def ls(self, status: str | None, limit: int) -> None:
        body = access.read(self._settings, lambda client: client.missions(status, limit))
        rows = [
            (
                one["missionId"][:12],
                coloured(one["status"]),
                terminal.when(one["created_at"]),
                one["mission"].removesuffix("...")[:60],
            )
            for one in body["missions"]
        ]
        grid = table(("ID", "Status", "Created", "Mission"), rows)
        self._print(body, lambda: out.print(grid if rows else "No missions."))
        if len(rows) < body["total"] and not self._json:
            terminal.note(f"{len(rows)} of {body['total']:,}. --limit shows more.")

    def show(self, prefix: str) -> None:
        async def look(client: AsyncClient, mission: str) -> Json:
            history = await client.history(mission)
            more = {
                "mission": history["mission"]["mission_text"],
                "steps": history["agent_executions"],
            }
            return await client.results(mission) | more

        body = self._look(prefix, look)
        if self._json:
            return terminal.as_json(body)
        say(body["mission"] + "\n")
        rows = (
            (
                step["step"] + " (ask)" * step["asked"],
                str(step["visit"]),
                step["agent_name"],
                coloured(step["status"]),
                terminal.took(step["duration_seconds"]),
            )
            for step in body["steps"]
        )
        out.print(table(("Step", "Visit", "Agent", "Status", "Took"), rows))
        terminal.results(body)

    def report(self, prefix: str) -> None:
        body = self._look(prefix, AsyncClient.report)
        self._print(body, lambda: say(body["content"].rstrip()))

    def files(self, prefix: str, folder: Path | None) -> None:
        async def look(client: AsyncClient, mission: str) -> Json:
            body = await client.files(mission)
            for file in body["files"] if folder else ():
                assert folder
                name = file_name(f"{file['step']}/{file['name']}")
                _write_new(folder / name, await client.content(file["blob"]))
            return body

        body = self._look(prefix, look)
        rows = [(file["step"], file["name"], f"{file['size']:,}") for file in body["files"]]
        rows += [(file["step"], file["name"], "removed") for file in body["removed"]]
        grid = table(("Step", "Name", "Bytes"), rows)
        self._print(body, lambda: out.print(grid if rows else "No files."))

    def record(self, command: list[str], replay: str | None) -> None:
        if not shutil.which(command[0]):
            raise InputError(f"Cannot run {command[0]}: there is no such program.")
        secrets = settings.environment_secrets()

        source = access.read(self._settings, lambda c: mission_id(c, replay)) if replay else ""

        async def act(client: AsyncClient) -> Json:
            given = command, self._environment, secrets, self._json, source
            mission, status = await recording.record(client, *given)
            body: Json = {"missionId": mission, "exit_status": status}
            if source:
                seen = [one async for page in client.traffic_pages(mission, False) for one in page]
                unsent = (one for one in seen if (one["error"] or "").startswith(UNSENT))
                missed = [one for one in unsent if not one["replayed"]]
                body["missed"] = [f"{one['method']} {one['url']}" for one in missed]
                body["errors"] = [one["error"] for one in missed]
                had = sum([len(page) async for page in client.traffic_pages(source, False)])
                body["unused"] = had - len(seen) + len(body["missed"])
            return body

        body = access.write(self._settings, act)
        if body.get("unused"):
            terminal.note(f"Recorded exchanges that it did not ask for: {body['unused']:,}")
        for request, error in zip(body.get("missed", ()), body.get("errors", ()), strict=True):
            terminal.note(f"Not in the recording: {request}\n  {error}", "red")
        short = body["missionId"][:8]
        self._print(body, lambda: terminal.note(f"\nRecorded: missionlog traffic {short}"))
        raise SystemExit(body["exit_status"] or int(bool(body.get("missed"))))

    def traffic(self, prefix: str, as_sequence: bool, har: Path | None, flows: Path | None) -> None:
        async def look(client: AsyncClient, mission: str) -> None:
            if har or flows:
                count = await traffic.export(client, mission, har, flows)
                self._print({"exported": count}, lambda: say(f"Exported {count:,} exchanges."))
            elif self._json:
                found = [one async for page in client.traffic_pages(mission, True) for one in page]
                terminal.as_json({"exchanges": found})
            else:
                await traffic.show(client, mission, as_sequence)

        self._look(prefix, look)

    def cancel(self, prefix: str) -> None:
        mission = access.read(self._settings, lambda client: mission_id(client, prefix))
        body = access.write(self._settings, lambda client: client.cancel(mission))
        self._print(body, lambda: say(f"Mission {mission} is cancelled."))

    def status(self) -> None:
        url = access.running_url(self._settings)
        body: Json = access.read(self._settings, lambda client: client.overview()) | {"server": url}
        actors: dict[str, int] = body["actors"] if url else {}
        body["actors"] = actors
        health = access.over_http(self._settings, url, AsyncClient.tool_health) if url else {}
        body["tool_health"] = health.get("servers", [])
        if self._json:
            return terminal.as_json(body)
        say(f"Server:   {url or 'not running'}\nState:    {body['home']}")
        models = ", ".join(f"{name}: {model}" for name, model in body["models"].items())
        say(f"Models:   {models or 'none'}\nTools:    {', '.join(body['tool_servers']) or 'none'}")
        say("Missions: {running:,} running, {waiting:,} waiting\n".format(**body["missions"]))
        rows = [
            (
                agent["name"],
                agent["kind"] + _SANDBOX[agent.get("sandbox")],
                " ".join(
                    str(p) for a, p in actors.items() if a.startswith(f"agent/{agent['name']}/")
                ),
                agent["description"],
            )
            for agent in body["agents"]
        ]
        out.print(table(("Agent", "Kind", "Process", "Description"), rows))
        for server in body["tool_health"]:
            if error := server.get("error"):
                say(f"Tool server {server['name']} is failing: {error}")
        for agent in body["agents"]:
            if agent["failure"]:
                say(f"Agent {agent['name']} is failing: {agent['failure']}")
            if agent["queued"] and url:
                say(
                    f"{agent['queued']:,} steps queue for {agent['name']}. {agent['problem'] or ''}"
                )
        if len(nodes := [node for node in body["nodes"] if node["alive"]]) > 1:
            out.print(
                table(("Node", "Actors"), [(n["address"], " ".join(n["actors"])) for n in nodes])
            )


def _write_new(path: Path, data: bytes) -> None:
    try:
        if path.exists() and path.read_bytes() != data:
            raise InputError(f"{path} exists with other content. Choose another --out.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
