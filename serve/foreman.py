"""Has Ray start and stop the actors that the scribe asks for. They end with this process."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

import ray as _ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..actors import outpost, worker_process
from ..actors.kinds import AgentSettings
from ..actors.protocol import Order, conductors
from ..actors.shells import AgentShell, ConductorShell, Luggage, ScribeShell
from ..events.errors import InputError
from .recorder_shell import RecorderShell

ray = cast(Any, _ray)
_logger = logging.getLogger(__name__)

_SHELLS = {
    "scribe": ray.remote(ScribeShell),
    "conductor": ray.remote(ConductorShell),
    "recorder": ray.remote(RecorderShell),
    "agent": ray.remote(AgentShell),
}
_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
_REMOTE_TASK_TIMEOUT_SECONDS = 60


class _Actor(NamedTuple):
    handle: Any
    vigil: Any


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def hosts() -> dict[str, str]:
    """The address of each node that lives."""
    return {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


class Foreman:
    def __init__(self, luggage: Luggage, resume: bool) -> None:
        self._luggage, self._settings, self._resume = luggage, luggage.settings, resume
        self.node: str = ray.get_runtime_context().get_node_id()
        self._hosts = hosts()
        self._host = self._hosts[self.node]
        self._actors: dict[str, _Actor] = {}
        self._places: dict[str, str] = {}  # the node of each agent
        self._homes: dict[str, str] = {}  # likewise for conductors
        self._unfit: set[str] = set()  # nodes on which Ray gave a conductor up
        for name in self._settings.agents:
            try:
                self._shell(f"agent/{name}/0")
            except ValueError as error:
                raise InputError(f"agents.{name}.resources: {error}") from None
        self._process_orders: set[Order] = set()  # `inspect` and `kill` orders in progress
        self._stopping = threading.Event()
        self._turn = threading.Lock()
        for address in ("scribe", *conductors(self._settings), "recorder"):
            self._start(address)
        self._scribe = self._actors["scribe"].handle
        self._thread = threading.Thread(target=self._work, name="foreman", daemon=True)
        self._thread.start()

    def await_start(self) -> None:
        shells = [self._actors[address].handle for address in ("scribe", "recorder")]
        for problem in filter(None, ray.get([shell.ready.remote() for shell in shells])):
            raise problem

    def _placement(self, address: str) -> dict[str, Any]:
        kind, _, rest = address.partition("/")
        if not self._settings.site.scribe:
            return {}
        if kind == "recorder" and rest:
            return _on(next(node for node in self._hosts if node.startswith(rest)))
        if kind == "conductor" and rest:
            # Ray's spreading goes by resources, of which a conductor takes none.
            others = [node for node, host in self._hosts.items() if host != self._host]
            others = [node for node in others if node not in self._unfit]
            self._homes[address] = others[int(rest) % len(others)] if others else self.node
            return _on(self._homes[address])
        own = self._settings.agents.get(rest.partition("/")[0]) or AgentSettings()
        if kind != "agent" or not (needs := own.needs(address)):
            return _on(self.node)
        named = {_OPTIONS[name]: amount for name, amount in needs.items() if name in _OPTIONS}
        custom = {name: amount for name, amount in needs.items() if name not in _OPTIONS}
        return {**named, "resources": custom, "scheduling_strategy": "SPREAD"}

    def _shell(self, address: str) -> Any:
        options = {"num_cpus": 0, **self._placement(address)}
        return _SHELLS[address.partition("/")[0]].options(
            name=address, max_restarts=-1, enable_task_events=False, **options
        )

    def _start(self, address: str) -> None:
        if address in self._actors:
            return
        more = [self._resume] if address == "scribe" else []
        handle = self._shell(address).remote(self._luggage, address, *more)
        self._actors[address] = _Actor(handle, handle.vigil.options(max_task_retries=-1).remote())
        _logger.info("Starting %s", address)

    def _stop(self, address: str) -> None:
        self._places.pop(address, None)
        if actor := self._actors.pop(address, None):
            ray.kill(actor.handle)
            _logger.info("Stopped %s", address)

    def _obey(self, order: Order) -> None:
        if order.verb == "start":
            self._start(order.address)
        elif order.verb == "stop":
            self._stop(order.address)
        elif order.verb == "place":
            if order.address in self._actors:
                self._places[order.address] = order.node
        elif order not in self._process_orders:
            # In a thread, since the worker's node may not answer either.
            self._process_orders.add(order)
            threading.Thread(target=self._execute_process_order, args=[order], daemon=True).start()

    def _execute_process_order(self, order: Order) -> None:
        try:
            if order.verb == "kill":
                self._call_on_node(worker_process.kill_worker, order)
            elif stall := self._call_on_node(worker_process.inspect_worker, order):
                self._scribe.handle_stall.remote(order, stall)
        except ray.exceptions.RayError as error:  # the log service repeats the order
            level = logging.WARNING if order.verb == "kill" else logging.DEBUG
            _logger.log(level, "Cannot %s %s: %s", order.verb, order.address, error)
        finally:
            self._process_orders.discard(order)

    def _call_on_node[T](self, function: Callable[[int, bytes], T], order: Order) -> T:
        if order.node == self.node:
            return function(order.pid, order.process_token)
        task = ray.remote(function).options(num_cpus=0, **_on(order.node))
        result = task.remote(order.pid, order.process_token)
        return ray.get(result, timeout=_REMOTE_TASK_TIMEOUT_SECONDS)

    def _follow_nodes(self) -> None:
        """Each other host has a recorder for as long as it has agents."""
        before, self._hosts = self._hosts, hosts()
        for node in before.keys() ^ self._hosts.keys():
            news = "has left" if node in before else "has joined"
            _logger.warning("The node at %s %s", (before | self._hosts)[node], news)
        away = {n for n in self._places.values() if self._hosts.get(n, self._host) != self._host}
        wanted = {f"recorder/{node[:8]}" for node in away}
        for address in [a for a in self._actors if a.startswith("recorder/") and a not in wanted]:
            self._stop(address)
        for address in wanted:
            self._start(address)

    def _revive(self, address: str) -> None:
        """Ray does not try again if an actor's constructor has failed."""
        try:
            ray.get(self._actors[address].vigil)
        except ray.exceptions.RayError as error:
            _logger.error("Ray gave up %s: %s", address, error)
        self._stop(address)
        if node := self._homes.get(address):
            self._unfit.add(node)
        if not self._stopping.wait(1) and not address.startswith("recorder/"):
            self._start(address)

    def _work(self) -> None:
        orders = None
        while not self._stopping.is_set():
            try:
                scribe = self._scribe = self._actors["scribe"].handle
                orders = orders or scribe.orders.options(max_task_retries=-1).remote()
                vigils = {actor.vigil: address for address, actor in self._actors.items()}
                ended, _ = ray.wait([*vigils, orders], timeout=1)
                with self._turn:
                    if ended == [orders]:
                        orders = None
                        for order in ray.get(ended[0]):
                            self._obey(order)
                    elif ended:
                        self._revive(vigils[ended[0]])
                    if self._settings.site.scribe:
                        self._follow_nodes()
            except Exception:  # the scribe asks again for what it still lacks
                _logger.exception("An actor could not be started or stopped")
                self._stopping.wait(1)

    def drain(self, patience: float) -> None:
        """Start nothing more, and let the writes that are under way end."""
        self._stopping.set()
        with self._turn:
            agents = [a.handle for name, a in self._actors.items() if name in self._places]
        if drains := [agent.drain.remote(patience) for agent in agents]:
            ray.wait(drains, num_returns=len(drains), timeout=patience)

    def close(self, patience: float) -> None:
        self._stopping.set()
        with suppress(ray.exceptions.RayError):
            ray.get(self._scribe.close.remote(), timeout=patience)
        self._thread.join(patience)
        for actor in self._actors.values():
            ray.kill(actor.handle)
        away = [node for node, host in self._hosts.items() if host != self._host]
        clear = ray.remote(outpost.clear)
        if tasks := [clear.options(num_cpus=0, **_on(n)).remote(self._settings) for n in away]:
            ray.wait(tasks, num_returns=len(tasks), timeout=10)
