"""One connection's resources: how each kind is made, and what keeps it from being deleted."""

import json
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from ipaddress import ip_network
from itertools import count
from secrets import token_hex
from typing import NamedTuple

from . import catalogue
from .wire import Json, Refusal, new_iid, require

ADDRESSES = count()


class Account:
    def __init__(self, name: str) -> None:
        self.name, self.provider, self.region, self.zone = name, "", "", ""
        # The cloud's view and the server's differ after a forced delete or a failed create.
        self.real: dict[str, tuple[str, Json]] = {}
        self.records: dict[str, dict[str, Json]] = defaultdict(dict)
        self.status: dict[str, str] = {}

    def find(self, kind: str, name: str) -> Json:
        if name not in self.records[kind]:
            label = KINDS[kind].label
            raise Refusal(f"{label} '{name}' does not exist in connection '{self.name}'")
        return self.records[kind][name]

    def iids(self, kind: str, names: list[str] | None) -> list[Json]:
        return [self.find(kind, name)["IId"] for name in names or []]

    def subnet(self, name: str, *vpcs: Json) -> Json:
        for subnet in (subnet for vpc in vpcs for subnet in vpc["SubnetInfoList"]):
            if subnet["IId"]["NameId"] == name:
                return subnet
        raise Refusal(f"Subnet '{name}' does not exist in connection '{self.name}'")

    def existing(self, kind: str) -> list[Json]:
        return [made for its_kind, made in list(self.real.values()) if its_kind == kind]

    def make(self, kind: str, asked: Json) -> Json:
        """Make the resource in the cloud. Recording it is a separate step."""
        label, required, build = KINDS[kind]
        require(asked, label, f"Name {required}")
        if asked["Name"] in self.records[kind]:
            raise Refusal(f"{label} '{asked['Name']}' already exists in connection '{self.name}'")
        made = {"IId": new_iid(kind, asked["Name"]), "TagList": list(asked.get("TagList") or [])}
        made |= build(self, asked)
        self.real[made["IId"]["SystemId"]] = kind, made
        if kind == "vm":
            self.status[made["IId"]["SystemId"]] = "Running"
            for name in asked.get("DataDiskNames") or []:
                self.attach(self.find("disk", name), made)
        return made

    def attach(self, disk: Json, vm: Json) -> None:
        require_free(disk)
        disk.update(Status="Attached", OwnerVM=vm["IId"])
        vm["DataDiskIIDs"].append(disk["IId"])

    def detach(self, disk: Json, vm: Json) -> None:
        if disk.get("OwnerVM") != vm["IId"]:
            raise Refusal(f"IncorrectState: {disk['IId']['SystemId']} is not attached to that VM")
        del disk["OwnerVM"]
        disk["Status"] = "Available"
        vm["DataDiskIIDs"].remove(disk["IId"])

    def delete(self, kind: str, name: str, force: bool) -> None:
        doomed = self.find(kind, name)
        own = doomed["IId"]["SystemId"]
        users = [
            other
            for other, (its_kind, made) in self.real.items()
            if its_kind in USERS.get(kind, ()) and own in json.dumps(made)
        ]
        if users and not force:
            raise Refusal(f"DependencyViolation: {own} is in use by {', '.join(users)}")
        del self.records[kind][name]
        if not users:  # force drops the record, but what the cloud refused to delete lives on
            del self.real[own]
            for disk in self.existing("disk"):
                if disk.get("OwnerVM") == doomed["IId"]:
                    self.detach(disk, doomed)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def require_free(disk: Json) -> None:
    if disk["Status"] != "Available":
        raise Refusal(f"VolumeInUse: {disk['IId']['SystemId']} is already attached")


def chosen(asked: Json, field: str, default: str) -> str:
    return default if asked.get(field) in (None, "", "default") else asked[field]


def vpc(account: Account, asked: Json) -> Json:
    whole, subnets = ip_network(asked["IPv4_CIDR"]), []
    for subnet in asked["SubnetInfoList"]:
        require(subnet, "Subnet", "Name IPv4_CIDR")
        if not ip_network(subnet["IPv4_CIDR"]).subnet_of(whole):
            raise Refusal(f"InvalidSubnet.Range: The CIDR '{subnet['IPv4_CIDR']}' is invalid.")
        made = {"IId": new_iid("subnet", subnet["Name"]), "IPv4_CIDR": subnet["IPv4_CIDR"]}
        made["Zone"] = chosen(subnet, "Zone", account.zone)
        subnets.append(made | {"TagList": list(subnet.get("TagList") or [])})
    return {"IPv4_CIDR": asked["IPv4_CIDR"], "SubnetInfoList": subnets}


def security_group(account: Account, asked: Json) -> Json:
    rules = asked.get("SecurityRules") or []
    for rule in rules:
        require(rule, "SecurityRule", "Direction IPProtocol FromPort ToPort")
    return {
        "VpcIID": account.find("vpc", asked["VPCName"])["IId"],
        "SecurityRules": [rule | {"CIDR": rule.get("CIDR") or "0.0.0.0/0"} for rule in rules],
    }


def key_pair(_account: Account, _asked: Json) -> Json:
    lines = "".join(f"STANDIN0{token_hex(28)}\n" for _ in range(4))
    label = "RSA PRIVATE KEY"
    return {
        "Fingerprint": token_hex(16),
        "PublicKey": f"ssh-rsa STANDIN0{token_hex(24)}",
        "PrivateKey": f"-----BEGIN {label}-----\n{lines}-----END {label}-----\n",
        "VMUserID": "cb-user",
    }


def disk(account: Account, asked: Json) -> Json:
    return {
        "DiskType": chosen(asked, "DiskType", "ssd"),
        "DiskSize": str(int(chosen(asked, "DiskSize", "50"))),
        "Zone": chosen(asked, "Zone", account.zone),
        "Status": "Available",
        "CreatedTime": now(),
    }


def vm(account: Account, asked: Json) -> Json:
    name, image_type = asked["ImageName"], asked.get("ImageType") or "PublicImage"
    if image_type == "MyImage":
        own = account.find("myimage", name)
        image_iid, name = own["IId"], own["KeyValueList"][0]["Value"]
    else:
        image_iid = {"NameId": name, "SystemId": name}
    image = {i["Name"]: i for i in catalogue.images(account.provider, account.region)}.get(name)
    spec = {s.name(account.provider): s for s in catalogue.SPECS}.get(asked["VMSpecName"])
    if image is None:
        raise Refusal(f"InvalidImage.NotFound: The image '{name}' does not exist")
    if image["ImageStatus"] != "Available":
        raise Refusal(f"InvalidImage.Unavailable: The image '{name}' is not available")
    if spec is None:
        raise Refusal(f"InvalidParameterValue: The spec '{asked['VMSpecName']}' does not exist")
    if spec.architecture != image["OSArchitecture"]:
        raise Refusal(
            f"InvalidParameterValue: The architecture '{spec.architecture}' of the spec"
            f" does not match the architecture '{image['OSArchitecture']}' of the image"
        )
    network = account.find("vpc", asked["VPCName"])
    subnet = account.subnet(asked["SubnetName"], network)
    for group in asked["SecurityGroupNames"]:
        if account.find("securitygroup", group)["VpcIID"] != network["IId"]:
            raise Refusal(f"InvalidParameter: Security group '{group}' belongs to another VPC")
    for data_disk in asked.get("DataDiskNames") or []:
        require_free(account.find("disk", data_disk))
    windows, host = image["OSPlatform"] == "Windows", next(ADDRESSES) % 250 + 4
    address, addresses = f"203.0.113.{host}", ip_network(subnet["IPv4_CIDR"])  # RFC 5737: unrouted
    password = asked.get("VMUserPasswd") or (f"Pw-{token_hex(8)}" if windows else "")
    return {
        "ImageType": image_type,
        "ImageIId": image_iid,
        "VMSpecName": asked["VMSpecName"],
        "Region": {"Region": account.region, "Zone": subnet["Zone"]},
        "VpcIID": network["IId"],
        "SubnetIID": subnet["IId"],
        "SecurityGroupIIds": account.iids("securitygroup", asked["SecurityGroupNames"]),
        "KeyPairIId": account.find("keypair", asked["KeyPairName"])["IId"],
        "RootDiskType": chosen(asked, "RootDiskType", "ssd"),
        "RootDiskSize": chosen(asked, "RootDiskSize", "30"),
        "RootDeviceName": "/dev/sda1",
        "DataDiskIIDs": [],
        "Platform": "WINDOWS" if windows else "LINUX/UNIX",
        "VMUserId": "Administrator" if windows else "cb-user",
        "NetworkInterface": "eth0",
        "PublicIP": address,
        "PrivateIP": str(addresses[host % addresses.num_addresses]),
        "AccessPoint": f"{address}:{3389 if windows else 22}",
        "SSHAccessPoint": f"{address}:22",
        "StartTime": now(),
        "KeyValueList": [{"Key": "BaseImage", "Value": name}],
    } | ({"VMUserPasswd": password} if password else {})


def nlb(account: Account, asked: Json) -> Json:
    listener, checker = asked["Listener"], asked["HealthChecker"]
    require(listener, "Listener", "Protocol Port")
    require(checker, "HealthChecker", "Protocol Port")
    group = asked.get("VMGroup") or listener
    defaults = {"Interval": "10", "Timeout": "10", "Threshold": "3"}
    return {
        "VpcIID": account.find("vpc", asked["VPCName"])["IId"],
        "Type": asked["Type"],
        "Scope": asked["Scope"],
        "Listener": listener | {"DNSName": f"{asked['Name']}.nlb.invalid"},
        "VMGroup": group | {"VMs": account.iids("vm", group.get("VMs"))},
        "HealthChecker": checker | {k: int(chosen(checker, k, v)) for k, v in defaults.items()},
        "CreatedTime": now(),
    }


def my_image(account: Account, asked: Json) -> Json:
    source = account.find("vm", asked["SourceVM"])
    made = {"SourceVM": source["IId"], "KeyValueList": source["KeyValueList"]}
    return made | {"Status": "Available", "CreatedTime": now()}


def node_group(account: Account, asked: Json) -> Json:
    sizes = "DesiredNodeSize MinNodeSize MaxNodeSize"
    require(asked, "NodeGroup", f"Name KeyPairName OnAutoScaling {sizes}")
    return {
        "IId": new_iid("nodegroup", asked["Name"]),
        "ImageIID": dict.fromkeys(("NameId", "SystemId"), asked.get("ImageName", "")),
        "VMSpecName": asked.get("VMSpecName", ""),
        "KeyPairIID": account.find("keypair", asked["KeyPairName"])["IId"],
        "OnAutoScaling": asked["OnAutoScaling"] == "true",
        "Status": "Active",
    } | {size: int(asked[size]) for size in sizes.split()}


def cluster(account: Account, asked: Json) -> Json:
    network = account.find("vpc", asked["VPCName"])
    endpoint = f"https://{token_hex(8)}.cluster.invalid"
    kubeconfig = (
        f"apiVersion: v1\nkind: Config\nclusters:\n- name: stand-in\n  cluster:\n"
        f"    server: {endpoint}\nusers:\n- name: admin\n  user:\n    token: {token_hex(24)}\n"
    )
    return {
        "Version": chosen(asked, "Version", "1.33"),
        "Network": {
            "VpcIID": network["IId"],
            "SubnetIIDs": [account.subnet(name, network)["IId"] for name in asked["SubnetNames"]],
            "SecurityGroupIIDs": account.iids("securitygroup", asked["SecurityGroupNames"]),
        },
        "NodeGroupList": [node_group(account, g) for g in asked.get("NodeGroupList") or []] or None,
        "AccessInfo": {"Endpoint": endpoint, "Kubeconfig": kubeconfig},
        "Status": "Active",
        "CreatedTime": now(),
    }


class Kind(NamedTuple):
    label: str
    required: str
    build: Callable[[Account, Json], Json]


KINDS = {
    "vpc": Kind("VPC", "IPv4_CIDR SubnetInfoList", vpc),
    "securitygroup": Kind("SecurityGroup", "VPCName", security_group),
    "keypair": Kind("KeyPair", "", key_pair),
    "disk": Kind("Disk", "DiskType DiskSize", disk),
    "vm": Kind("VM", "ImageName VMSpecName VPCName SubnetName SecurityGroupNames KeyPairName", vm),
    "nlb": Kind("NLB", "VPCName Type Scope Listener HealthChecker", nlb),
    "myimage": Kind("MyImage", "SourceVM", my_image),
    "cluster": Kind("Cluster", "VPCName SubnetNames SecurityGroupNames", cluster),
}
USERS = {  # a resource cannot be deleted while one of these kinds refers to it
    "vpc": ("securitygroup", "vm", "nlb", "cluster"),
    "securitygroup": ("vm", "cluster"),
    "keypair": ("vm", "cluster"),
    "disk": ("vm",),
    "vm": ("nlb",),
}
