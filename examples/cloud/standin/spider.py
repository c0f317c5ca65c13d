"""CB-Spider's calls, quirks included."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from secrets import token_urlsafe
from typing import Any

from . import catalogue
from .account import KINDS, Account
from .wire import Json, Refusal, Request, pairs, require, require_strings, result

HIDDEN = "Hidden for security."
PROVIDERS = "AWS AZURE GCP ALIBABA TENCENT IBM ORACLE OPENSTACK NCP NHN KT KTCLASSIC MOCK"
REGISTRIES = {  # the required fields; the first is the name
    "driver": "DriverName ProviderName DriverLibFileName",
    "credential": "CredentialName ProviderName KeyValueInfoList",
    "region": "RegionName ProviderName KeyValueInfoList",
    "connectionconfig": "ConfigName ProviderName DriverName CredentialName RegionName",
}
CATALOGUES = {
    "vmimage": ("image", catalogue.images),
    "vmspec": ("vmspec", catalogue.specs),
    "regionzone": ("regionzone", catalogue.regions),
}
ACTIONS = {  # the status needed, the one answered, the one reached
    "suspend": ("Running", "Suspending", "Suspended"),
    "resume": ("Suspended", "Resuming", "Running"),
    "reboot": ("Running", "Rebooting", "Running"),
}
TAGGED = {"sg": "securitygroup", "subnet": "subnet"} | {k: k for k in KINDS if k != "securitygroup"}


def shown(kind: str, stored: Json, mask: str = HIDDEN) -> Json:
    if kind == "credential":
        masked = [pair | {"Value": mask} for pair in stored["KeyValueInfoList"]]
        return stored | {"KeyValueInfoList": masked}
    return stored | {"PrivateKey": mask, "PublicKey": mask} if kind == "keypair" else stored


class Spider:
    def __init__(self) -> None:
        self.price_padding = 0
        self.no_public_ip = False
        self.registry: dict[str, dict[str, Json]] = {kind: {} for kind in REGISTRIES}
        self.accounts: dict[str, Account] = {}
        self.locks: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        for region, (provider, place, _) in catalogue.REGIONS.items():
            csp, record = provider.lower(), f"{provider}-{place}".lower()
            driver, credential = f"{csp}-driver", f"{csp}-credential"
            where = pairs(Region=region, Zone=catalogue.zones(provider, region)[0])
            secrets = pairs(ClientId="stand-in-id", ClientSecret="stand-in-secret")
            for kind, name, *rest in [
                ("driver", driver, f"{csp}-driver-v1.0.so"),
                ("credential", credential, secrets),
                ("region", record, where),
                ("connectionconfig", f"{record}-config", driver, credential, record),
            ]:
                values = [name, provider, *rest]
                self.registry[kind][name] = dict(zip(REGISTRIES[kind].split(), values, strict=True))

    def registered(self, kind: str, name: str) -> Json:
        if name not in self.registry[kind]:
            raise Refusal(f"{name}: does not exist!")
        return self.registry[kind][name]

    def account(self, connection: str) -> Account:
        if not connection:
            raise Refusal("connectionName is empty!")
        config = self.registered("connectionconfig", connection)
        self.registered("driver", config["DriverName"])
        self.registered("credential", config["CredentialName"])
        region = self.registered("region", config["RegionName"])
        where = {pair["Key"]: pair.get("Value", "") for pair in region["KeyValueInfoList"]}
        account = self.accounts.setdefault(connection, Account(connection))
        account.provider = config["ProviderName"].upper()
        account.region, account.zone = where.get("Region", ""), where.get("Zone", "")
        return account

    def register(self, request: Request, kind: str, names: list[str]) -> Json:
        table = self.registry[kind]
        match request.method, names:
            case "GET", []:
                provider = kind != "connectionconfig" and request.query.get("provider", "").upper()
                kept = [r for r in table.values() if not provider or r["ProviderName"] == provider]
                return {kind: [shown(kind, record) for record in kept]}
            case "GET", [name]:
                return shown(kind, self.registered(kind, name))
            case "DELETE", [name]:
                self.registered(kind, name)
                del table[name]
                return result()
            case "POST", []:
                body = request.body or {}
                require(body, kind, REGISTRIES[kind])
                name = body[REGISTRIES[kind].split()[0]]
                echo = shown(kind, body, token_urlsafe(33))  # stands for the encrypted values
                table[name] = body | {"ProviderName": body["ProviderName"].upper()}
                return echo
        raise Refusal("Not Found", 404)

    async def answer(self, request: Request, booting: Callable[[], Awaitable[None]]) -> Any:
        """Answer with JSON or a stream of bytes. `booting` is the wait for a new VM's address."""
        method, path, query, body = request
        kind, *rest = path[1:].split("/")
        require_strings(body)
        body = body or {}
        if kind in REGISTRIES:
            return self.register(request, kind, rest)
        if (method, path) == ("GET", "/cloudos"):
            return {"cloudos": PROVIDERS.split()}
        if kind not in (*KINDS, *CATALOGUES, "vmstatus", "controlvm", "allvm", "tag", "priceinfo"):
            raise Refusal("Not Found", 404)
        connection, asked = body.get("ConnectionName", ""), body.get("ReqInfo") or {}
        if (method, kind) == ("GET", "tag"):
            for field in ("ConnectionName", "ResourceType", "ResourceName"):
                if not query.get(field):
                    raise Refusal(f"{field} is required", 400)
            connection, asked = query["ConnectionName"], query
        elif method == "GET" or kind == "controlvm":
            connection = connection or query.get("ConnectionName", "")
        unknown = connection and connection not in self.registry["connectionconfig"]
        if unknown and method == "GET" and path in ("/vm", "/vmstatus"):
            return {kind: []}
        account = self.account(connection)
        if kind == "tag":
            return tag(account, method, rest, asked)

        match method, kind, *rest:
            case "POST", "vm":
                async with self.locks[connection, asked.get("Name", "")]:
                    made = account.make(kind, asked)
                    await booting()
                    account.records[kind][asked["Name"]] = made
                unset = ("PublicIP", "AccessPoint", "SSHAccessPoint") if self.no_public_ip else ()
                return made | dict.fromkeys(unset, "")
            case "GET", "vm", name:
                async with self.locks[connection, name]:
                    return account.find(kind, name)
            case "DELETE", "vm", name:
                async with self.locks[connection, name]:
                    account.delete(kind, name, query.get("force") == "true")
                return {"Status": "Terminated"}
            case "GET", "priceinfo", "vm", region:
                known = [r["Name"] for r in catalogue.regions(account.provider, region)]
                if region not in (*known, account.region):
                    raise Refusal(f"{region}: does not exist!")
                simple = "simple" in query
                return catalogue.price_list(account.provider, region, simple, self.price_padding)
        return operate(account, request, asked)


def operate(account: Account, request: Request, asked: Json) -> Json:
    """Answer the calls that never wait."""
    match request.method, *request.path[1:].split("/"):
        case "GET", kind if kind in KINDS:
            key = "myImage" if kind == "myimage" else kind
            return {key: [shown(kind, made) for made in account.records[kind].values()]}
        case "GET", kind, name if kind in KINDS:
            return shown(kind, account.find(kind, name))
        case "POST", kind if kind in KINDS:
            made = account.records[kind][asked["Name"]] = account.make(kind, asked)
            return made
        case "DELETE", kind, name if kind in KINDS:
            account.delete(kind, name, request.query.get("force") == "true")
            return result()
        case "GET", kind, *names if kind in CATALOGUES:
            key, listing = CATALOGUES[kind]
            items, name = listing(account.provider, account.region), "/".join(names)
            if not names:
                return {key: items}
            for item in items:
                if item["Name"] == name:
                    return item
            raise Refusal(f"{name}: does not exist!")
        case "GET", "allvm":
            mapped = [vm["IId"] for vm in account.records["vm"].values()]
            stray = [vm["IId"] for vm in account.existing("vm") if vm["IId"] not in mapped]
            return {"AllList": {"MappedList": mapped, "OnlySpiderList": [], "OnlyCSPList": stray}}
        case "GET", "vmstatus":
            iids = [vm["IId"] for vm in account.records["vm"].values()]
            return {
                "vmstatus": [{"IId": i, "VmStatus": account.status[i["SystemId"]]} for i in iids]
            }
        case "GET", "vmstatus", name:
            return {"Status": account.status[account.find("vm", name)["IId"]["SystemId"]]}
        case "GET" | "PUT", "controlvm", name:
            own = account.find("vm", name)["IId"]["SystemId"]
            if (action := request.query.get("action", "")) not in ACTIONS:
                raise Refusal(f"{action} is not a valid action!!")
            needed, answered, reached = ACTIONS[action]
            if account.status[own] != needed:
                raise Refusal(f"IncorrectState: cannot {action} a VM that is {account.status[own]}")
            account.status[own] = reached
            return {"Status": answered}
        case "PUT", "disk", name, "attach" | "detach" as verb:
            require(asked, "Disk", "VMName")
            disk, vm = account.find("disk", name), account.find("vm", asked["VMName"])
            (account.attach if verb == "attach" else account.detach)(disk, vm)
            return disk if verb == "attach" else result()
        case "POST" | "DELETE" as method, "nlb", name, "vms":
            require(asked, "NLB", "VMs")
            nlb, named = account.find("nlb", name), account.iids("vm", asked["VMs"])
            others = [iid for iid in nlb["VMGroup"]["VMs"] if iid not in named]
            nlb["VMGroup"]["VMs"] = others + named if method == "POST" else others
            return nlb if method == "POST" else result()
        case "GET", "nlb", name, "health":
            every = account.find("nlb", name)["VMGroup"]["VMs"]
            well = [iid for iid in every if account.status[iid["SystemId"]] == "Running"]
            ill = [iid for iid in every if iid not in well]
            return {"healthinfo": {"AllVMs": every, "HealthyVMs": well, "UnHealthyVMs": ill}}
    raise Refusal("Not Found", 404)


def tag(account: Account, method: str, keys: list[str], asked: Json) -> Json:
    require(asked, "Tag", "ResourceType ResourceName")
    word, name = asked["ResourceType"], asked["ResourceName"]
    if (kind := TAGGED.get(word.lower())) is None:
        raise Refusal(f"{word} is not a valid resource type", 400 if method == "GET" else 500)
    vpcs = account.records["vpc"].values()
    tags = (account.subnet(name, *vpcs) if kind == "subnet" else account.find(kind, name))[
        "TagList"
    ]
    match method, keys:
        case "GET", []:
            return {"tag": tags or None, "resourceType": word}
        case "POST", []:
            require(asked.get("Tag") or {}, "Tag", "Key")
            tags[:] = [*(t for t in tags if t["Key"] != asked["Tag"]["Key"]), asked["Tag"]]
            return asked["Tag"]
        case "GET" | "DELETE", [_, *_]:
            key = "/".join(keys)
            for found in tags:
                if found["Key"] == key:
                    if method == "GET":
                        return found
                    tags.remove(found)
                    return result()
            raise Refusal(f"tag with key {key} not found")
    raise Refusal("Not Found", 404)
