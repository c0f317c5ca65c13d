"""The agent `provision`: one VM with all that it needs, after one approval, and with no model."""

import asyncio
import json
from contextlib import AsyncExitStack
from weakref import WeakValueDictionary

from ...events import Json
from ...events.content import dump
from ...events.errors import CallError, FatalError, NotFoundError, ToolError
from ...events.failures import summarise
from ...events.model import CallFailed
from .. import approvals
from ..context import Context
from ..tools.cloudhawk.prices import LICENSED
from . import connections
from .agents import PROVISION, REPORT
from .connections import Use
from .orders import Order, Size, read_order
from .resources import Resource, Resources, to_its_end

_NETWORK, _SUBNET = "10.0.0.0/16", "10.0.1.0/24"
_PAIRS = ((0, 0), (0, 1), (1, 0))  # an image and a spec: the first choices, then a spare of each
# Seconds. By default, CB-Spider answers a create without waiting for the public IP or for SSH.
_ADDRESS_PAUSES = (0, 15, 45, 60, 80, 100)
# One at a time for each name, or a clean-up might take another's resources for its own.
_turns = WeakValueDictionary[tuple[str, str], asyncio.Lock]()


def _server(ctx: Context, builtin: str) -> Use:
    name = ctx.work.settings.server_of(builtin)
    return lambda tool, arguments: ctx.tool(f"{name}.{tool}", arguments, key=tool)


class _Provisioning:
    def __init__(self, ctx: Context, order: Order) -> None:
        self._ctx, self._order = ctx, order
        self._cloud = ctx.work.settings.server_of("cloudhawk")
        self._resources = Resources(ctx, self._cloud, order.connection_name)
        self._vpc = Resource("vpc", order.vpc or f"{order.name}-vpc")
        self._group = Resource("security_group", f"{order.name}-sg")
        self._key, self._vm = Resource("key", f"{order.name}-key"), Resource("vm", order.name)
        self._names = order.connection_name, order.name
        self.report: Json = {"name": order.name, "connection": order.connection_name}

    async def _place(self) -> Json:
        order = self._order
        cloud = _server(self._ctx, "cloudhawk")
        try:
            found = await connections.resolved(cloud, order.connection_name)
        except NotFoundError as error:
            raise ToolError(str(error)) from None
        if ((order.csp or found.csp).lower(), order.region or found.region) != found[1:3]:
            raise ToolError(f"Connection {found.name} is to {found.csp} {found.region}.")
        return {"csp": found.csp, "region": found.region}

    async def _candidates(self, place: Json) -> tuple[list[Json], list[Json]]:
        order, lens = self._order, _server(self._ctx, "skylens")
        wanted = order.model_dump(include=set(Size.model_fields), exclude_none=True)
        if order.spec:
            named = await lens("get_vm_specs", place | wanted | {"name": order.spec, "limit": 200})
            specs = [spec for spec in named["items"] if spec["name"] == order.spec]
        else:
            least = {} if order.max_memory_gib else {"min_memory_gib": 1}  # or it may not boot
            wanted = {"architecture": "x86_64", **least, **wanted, "limit": 3}
            specs = (await lens("get_vm_specs", place | wanted))["items"]
        if not specs:
            raise ToolError(f"No spec in {place['region']} fits. See `missionlog cloud recommend`.")
        sought = {"os": order.os, "architecture": specs[0]["architecture"] or "x86_64", "limit": 3}
        if not (images := (await lens("get_vm_images", place | sought))["items"]):
            raise ToolError(
                f"{place['region']} has no {sought['architecture']} '{order.os}' image."
            )
        return images, specs

    async def _approve(self, place: Json) -> list[tuple[Json, Json]]:
        images, specs = await self._candidates(place)
        pairs = [(images[i], specs[s]) for i, s in _PAIRS if i < len(images) and s < len(specs)]
        parts = self._vpc, self._group, self._key
        found = await asyncio.gather(*(self._resources.look_up(part, "plan") for part in parts))
        existing = [part for part, one in zip(parts, found, strict=True) if one]
        if self._order.vpc and self._vpc not in existing:
            raise ToolError(f"The connection has no VPC '{self._vpc.name}'.")
        plan = self.report | {
            "create": [str(part) for part in (*parts, self._vm) if part not in existing],
            "reuse": list(map(str, existing)),
            "ssh_from": f"as the rules of {self._group.name} say"
            if self._group in existing
            else self._order.ssh_from or "inside the VPC only",
            "tries": [_terms(*pair) for pair in pairs],
        }
        work = self._ctx.work
        if work.settings.tools[self._cloud].asks("write"):
            await approvals.obtain(work, self._ctx.journal, PROVISION, "write", plan, "plan")
        self._resources.approved = True
        self.report["ssh_from"] = plan["ssh_from"]
        return pairs

    async def _surroundings(self) -> Json:
        """What the VM is created in."""
        resources, subnet = self._resources, f"{self._order.name}-subnet"
        subnets = [{"name": subnet, "ipv4_cidr": _SUBNET}]
        vpc = await resources.ensure(self._vpc, "1", ipv4_cidr=_NETWORK, subnets=subnets)
        there: list[Json] = vpc.get("SubnetInfoList") or [{"IId": {"NameId": subnet}}]
        cidr = self._order.ssh_from or vpc.get("IPv4_CIDR", "")
        cidr = cidr if cidr[:1].isdecimal() else there[0].get("IPv4_CIDR", _SUBNET)  # as on GCP
        rule = {"direction": "inbound", "protocol": "TCP", "from_port": 22, "cidr": cidr}
        await resources.ensure(self._group, "1", vpc_name=self._vpc.name, rules=[rule])
        key = await resources.ensure(self._key, "1")
        if self._key in resources.created and "PrivateKey" not in key:  # its one answer was lost
            await to_its_end(resources.remove(self._key, "lost"))
            key = await resources.ensure(self._key, "2")
            if self._key in resources.created and "PrivateKey" not in key:
                raise ToolError("The private key was lost twice on its way from CB-Spider.")
        self.report["private_key"] = key.get("PrivateKey")
        return {
            "vpc_name": self._vpc.name,
            "subnet_name": there[0]["IId"]["NameId"],
            "security_group_names": [self._group.name],
            "key_pair_name": self._key.name,
        }

    async def _launch(self, pairs: list[tuple[Json, Json]]) -> Json:
        fields, failures = await self._surroundings(), list[str]()
        self.report["failed_tries"] = failures
        for number, (image, spec) in enumerate(pairs, 1):
            chosen = {"image_name": image["id"], "spec_name": spec["name"]}
            try:
                vm = await self._resources.ensure(self._vm, str(number), **fields, **chosen)
            except ToolError as error:
                failures.append(f"{spec['name']} with {image['id']}: {error}")
                if self._resources.strays:  # another try would make a second one
                    break
            else:
                self.report |= _terms(image, spec) if self._vm in self._resources.created else {}
                return vm
        raise ToolError(f"No try made a VM. {' '.join(failures)}")

    async def _described(self, vm: Json) -> Json:
        for pause in () if self._vm in self._resources.reused else _ADDRESS_PAUSES:
            if not vm.get("PublicIP"):
                await self._ctx.sleep(pause)
                try:
                    vm = await self._resources.look_up(self._vm, f"address {pause}") or vm
                except ToolError:  # the VM is made, and is not to be removed for this
                    break
        if not vm.get("PublicIP"):
            self.report["warning"] = "The VM has no public IP yet. Look it up with get_vm."
        image: Json = vm.get("ImageIId", {})
        return {
            "public_ip": vm.get("PublicIP"),
            "user": vm.get("VMUserId"),
            "spec": vm.get("VMSpecName"),
            "image": image.get("NameId") or image.get("SystemId"),
        }

    async def run(self, turn: AsyncExitStack) -> None:
        resources = self._resources
        self.report |= (place := await self._place())
        if vm := await resources.look_up(self._vm, "plan"):
            resources.reused.append(self._vm)
        else:
            pairs = await self._approve(place)
            await turn.enter_async_context(_turns.setdefault(self._names, asyncio.Lock()))
            vm = await self._launch(pairs)
        self.report |= await self._described(vm)
        self.report["created"] = list(map(str, resources.created))
        self.report["reused"] = list(map(str, resources.reused))

    def _standing(self) -> list[Resource]:
        """What the log says was created and not removed, the VM first.

        `Resources.created` also holds a create that the budget refused, and lacks those that a
        resumed step did not get back to.
        """
        verbs: dict[str, str] = {}
        for call in self._ctx.work.step.calls.values():
            if call.started.effect == "write" and not isinstance(call.outcome, CallFailed):
                verb, _, kind = call.started.name.removeprefix(f"{self._cloud}.").partition("_")
                verbs[kind] = verb
        parts = self._vm, self._key, self._group, self._vpc
        return [part for part in parts if verbs.get(part.kind) in ("create", "start")]

    async def undo(self) -> FatalError | None:
        """Saves what was removed and what is left. Returns what stopped it, if anything did."""
        resources, created = self._resources, self._resources.created[::-1]
        left, stop = list[str](), self._ctx.journal.fatal_error
        try:
            left = await resources.remove_all()
        except FatalError as error:
            stop = error
        removed = [one for one in created if one not in resources.created]
        if stop:
            left = resources.strays + [str(one) for one in self._standing() if one not in removed]
        if self._key in removed:
            self.report.pop("private_key", None)
        self.report |= {"removed": list(map(str, removed)), "left": left}
        await self.save()
        return stop

    async def save(self) -> None:
        report = json.loads(dump(self.report))
        await self._ctx.save(REPORT, json.dumps(report, indent=2, ensure_ascii=False))


def _terms(image: Json, spec: Json) -> Json:
    price = spec["hourly_price"] and f"{spec['hourly_price']:g} {spec['currency']} an hour"
    if price and LICENSED.search(f"{image['os']} {image['platform']}"):
        price += ", plus the image's licence"
    size = f"{spec['vcpu']} vCPU, {spec['memory_gib']} GiB"
    about = {"spec": spec["name"], "size": size, "price": price or "unknown"}
    return about | {"image": image["id"], "os": image["os"]}


async def run(ctx: Context) -> Json:
    provisioning = _Provisioning(ctx, read_order(ctx.mission))
    async with AsyncExitStack() as turn:
        try:
            await provisioning.run(turn)
        except asyncio.CancelledError:
            await to_its_end(provisioning.undo())
            raise
        except Exception as error:
            stop = await to_its_end(provisioning.undo())
            raise _failure(error, stop, provisioning.report) from error
        await provisioning.save()
        return provisioning.report


def _failure(error: Exception, stop: FatalError | None, report: Json) -> CallError:
    lists = ((what, report[what]) for what in ("removed", "left"))
    fates = " ".join(f"{what.title()}: {'; '.join(items)}." for what, items in lists if items)
    fatal = error if isinstance(error, FatalError) else stop
    if fatal and str(fatal).endswith(fates):  # a replay's BudgetError has the whole message
        return FatalError(str(fatal))
    # A replay knows a spent budget by how the message begins, so that comes first.
    causes = (summarise(one) for one in dict.fromkeys([fatal, error]) if one)
    return (FatalError if fatal else CallError)(" ".join([*causes, fates]).strip())
