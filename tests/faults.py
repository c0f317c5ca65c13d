"""Missions that write to the world while their cluster is broken at random, and the audit of it."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from missionlog.gateway import ApiError
from project import until
from rig import chain

ACTORS = ("agent/payer", "agent/clerk", "conductor", "scribe", "recorder", "gateway")
NODES = ("node dies", "node is cut off")
_STEPS = ("first", "second")
_WRITES = ("pay", "ship", "file")
_MISSION = chain(*_STEPS, steps={step: {"agent": "payer"} for step in _STEPS})
_FLIGHT = 5  # seconds that a write may take on a loaded machine


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float


def patiently(act):
    def attempt():
        with suppress(ApiError):
            return [act()]

    return until(attempt, 120)[0]


class Run:
    def __init__(self, fleet, world, missions, faults, seed):
        self._fleet, self._world, self._client = fleet, world, fleet.client
        self._random = random.Random(seed)
        # Each kind at least once; then actors, with a node in one of six.
        more = self._random.choices([*ACTORS, *NODES], [5] * 6 + [3] * 2, k=faults)
        self._kinds = [*ACTORS, *NODES, *more][:faults]
        self._random.shuffle(self._kinds)
        self._batch = -(-missions // faults)
        self.missions, self.faults, self.seen = [], [], {}

    def _launch(self, count):
        for _ in range(count):
            key = f"mission {len(self.missions)}"
            launched = patiently(lambda key=key: self._client.launch(_MISSION, key=key))
            self.missions.append(launched["missionId"])
            time.sleep(0.1)
        for mission in self.missions[-count:]:
            self.seen[mission] = patiently(lambda m=mission: self._client.events(m))["events"]

    def _kill(self, kind):
        def found():
            places = patiently(self._fleet.places)
            return sorted((name, place) for name, place in places.items() if name.startswith(kind))

        name, (host, pid) = self._random.choice(until(found))
        began = time.time()
        host.run("bash", "-c", f"kill -9 {pid}", check=False)
        if kind in ("scribe", "gateway"):  # or the next fault could not be aimed
            until(lambda: patiently(self._fleet.places).get(name, (0, 0))[1] != pid)
        return began

    def _break(self, kind):
        host = self._random.choice(self._fleet.workers)
        began = time.time()
        if kind == "node is cut off":  # too briefly to be noticed, or until it is given up
            host.cut_off()
            time.sleep(self._random.choice([3, 10, 25]))
            host.reconnect()
            time.sleep(3)
            nodes = patiently(self._client.overview)["nodes"]
            if any(node["alive"] and node["address"] == host.address for node in nodes):
                return began
        host.power_off()
        self._fleet.boot(host)
        return began

    def suffer(self):
        self._client.launch(_MISSION, wait=90)
        self._world.received.clear()
        for kind in self._kinds:
            load = threading.Thread(target=self._launch, args=[self._batch])
            load.start()
            time.sleep(self._random.uniform(0.7, 2))
            began = self._break(kind) if kind in NODES else self._kill(kind)
            self.faults.append(Fault(kind, began, time.time()))
            load.join()

    def _rest(self):
        return [patiently(lambda m=m: self._client.results(m, wait=170)) for m in self.missions]

    def _intent(self, approval):
        events = self._client.events(approval["missionId"])["events"]
        doubt = events[int(approval["id"].partition("-")[2]) - 1]
        return events[doubt["cause"] - 1], doubt

    def settle(self):
        """As a person would: by asking the world what happened. Returns how many doubts."""
        count = 0
        while self._rest() and (approvals := self._client.approvals()["approvals"]):
            for approval in approvals:
                intent, doubt = self._intent(approval)
                sent, doubted = (
                    datetime.fromisoformat(e["time"]).timestamp() for e in (intent, doubt)
                )
                assert any(
                    fault.began - _FLIGHT <= sent <= fault.ended + 1 and doubted >= fault.began
                    for fault in self.faults
                ), (intent, doubt, self.faults)
                write = intent["name"] if intent["name"] in _WRITES else "ship"
                tag = f"{approval['missionId']}/{doubt['path'].partition('#')[0]}/{write}"
                happened = tag in self._world.received
                self._client.settle(approval["id"], *(["result", ""] if happened else ["retry"]))
                count += 1
        return count

    def audit(self):
        assert Counter(body["status"] for body in self._rest()) == {"completed": len(self.missions)}
        due = [f"{m}/{step}/{write}" for m in self.missions for step in _STEPS for write in _WRITES]
        assert self._world.count() == Counter(due)
        for mission, events in self.seen.items():
            assert self._client.events(mission)["events"][: len(events)] == events
        assert self._client.missions()["total"] >= len(set(self.missions)) == len(self.missions)
        assert self._client.verify()["intact"]
