"""What the commands for clouds do."""

import json
from collections.abc import Callable

from ..events import Json
from ..gateway import AsyncClient
from ..gateway.cloud import Comparison, Purchase
from . import access, live, terminal
from .base import EXIT, Base
from .terminal import coloured, out, say, table


def _offer(region: Json, spec: Json) -> list[str]:
    price = spec["hourly_price"] and f"{spec['hourly_price']:.4f} {spec['currency']}"
    gpus = spec["gpus"] and f"{spec['gpus']} {spec['gpu_model'] or ''}"
    facts = spec["vcpu"], spec["memory_gib"], spec["architecture"], gpus, price or "unknown"
    return [f"{region['csp']}:{region['region']}", spec["name"], *(str(f or "") for f in facts)]


def _report(made: Json) -> None:
    facts = {"Name": "name", "Public IP": "public_ip", "User": "user", "Spec": "spec"}
    facts |= {"Price": "price", "Image": "image", "Region": "region", "SSH from": "ssh_from"}
    for label, field in facts.items():
        if field in made:
            say(f"{label:10}{made[field] or 'none'}")
    for label in ("created", "reused"):
        if made[label]:
            say(f"{label.title():10}{', '.join(made[label])}")
    if warning := made.get("warning"):
        say(warning)
    elif any(one.startswith("vm ") for one in made["created"]):
        say("SSH was not checked, and may need a few more minutes to start.")
    if key := made.get("private_key"):
        say(f"Its private key: missionlog secret {key.strip('[]')} --out {made['name']}.pem")
    else:
        say("Its key pair is older. `missionlog cloud provisions --json` has the keys' handles.")


class Cloud(Base):
    def _needs(self, builtin: str) -> Callable[[], None]:
        def check() -> None:
            self._settings.server_of(builtin)

        return check

    def connections(self) -> None:
        body = access.write(self._settings, AsyncClient.connections, self._needs("cloudhawk"))
        rows = [(c["name"], c["csp"], c["region"], c["zone"] or "") for c in body["connections"]]
        grid = table(("Connection", "Provider", "Region", "Zone"), rows)
        self._print(body, lambda: out.print(grid if rows else "No connections."))

    def compare(self, regions: list[str], size: Json) -> None:
        Comparison.check({"regions": regions, **size}, "The options")
        check = self._needs("skylens")
        body = access.write(self._settings, lambda c: c.compare(*regions, **size), check)
        offers = [(region, spec) for region in body["regions"] for spec in region["specs"]]
        offers.sort(key=lambda one: (one[1]["currency"] or "~", one[1]["hourly_price"] or 0))
        columns = "Region", "Spec", "vCPU", "GiB", "CPU", "GPU", "An hour"
        grid = table(columns, (_offer(*one) for one in offers))
        self._print(body, lambda: offers and out.print(grid))
        for region in body["regions"]:
            if trouble := region["error"] or (not region["specs"] and "No spec fits."):
                terminal.note(f"{region['csp']}:{region['region']}: {trouble}", "red")
        raise SystemExit(any(region["error"] for region in body["regions"]))

    def provision(self, order: Json) -> None:
        Purchase.check(order, "The options")

        async def act(client: AsyncClient) -> Json:
            mission = (await client.provision(**order))["missionId"]
            return await live.follow(client, mission, self._json)

        body = access.write(self._settings, act, self._needs("cloudhawk"))
        if self._json:
            terminal.as_json(body)
        elif body["status"] == "completed":
            _report(json.loads(body["results"]["provision"]["content"]))
        else:
            terminal.troubles(body)
        raise SystemExit(EXIT.get(body["status"], 1))

    def provisions(self) -> None:
        body = access.read(self._settings, AsyncClient.provisions)
        rows = [
            (
                one["missionId"][:12],
                coloured(one["status"]),
                *(one.get(field) or "" for field in ("name", "connection", "public_ip", "spec")),
                "; ".join(one.get("left", ())),
            )
            for one in body["provisions"]
        ]
        grid = table(("Mission", "Status", "Name", "Connection", "Public IP", "Spec", "Left"), rows)
        self._print(body, lambda: out.print(grid if rows else "Nothing was provisioned."))
