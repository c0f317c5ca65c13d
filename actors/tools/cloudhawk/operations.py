"""CloudHawk's tools, as CB-Spider's routes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...documents import Document
from . import arguments as a


class Operation(NamedTuple):
    name: str
    method: str
    path: str
    arguments: type[Document]
    description: str
    destroys: bool = False
    lookup: str = ""  # of a create or a delete: the path that tells whether the name exists
    named: str = ""  # of a record: the field that its name goes in


def _record(tool: str, path: str, what: str, named: str, new: type[Document], more: str):
    one, filters = f"{path}/{{name}}", a.Nothing if named == "config_name" else a.OfProvider
    yield Operation(f"list_{tool}", "GET", path, filters, f"List the {what}s.")
    yield Operation(f"get_{tool}", "GET", one, a.Record, f"Show a {what}.")
    description = f"Register a {what}, under a name that is free. {more}"
    yield Operation(f"create_{tool}", "POST", path, new, description, lookup=one, named=named)
    description = f"Delete a {what}, even if it is in use."
    yield Operation(f"delete_{tool}", "DELETE", one, a.Record, description, True, one)


def _resource(tool: str, path: str, what: str, new: type[Document], more: str, *verbs: str):
    one, (create, delete) = f"{path}/{{name}}", verbs or ("create", "delete")
    yield Operation(f"list_{tool}", "GET", path, a.Connected, f"List a connection's {what}s.")
    yield Operation(f"get_{tool}", "GET", one, a.Named, f"Show a {what}.")
    yield Operation(f"{create}_{tool}", "POST", path, new, f"Create a {what}. {more}", lookup=one)
    description = f"Delete a {what} for good. What uses it must be deleted first."
    yield Operation(f"{delete}_{tool}", "DELETE", one, a.Removal, description, True, one)


_RECORDS: Any = (
    ("driver", "/driver", "cloud driver", "driver_name", a.NewDriver, "One serves a provider."),
    (
        *("credential", "/credential", "cloud credential", "credential_name", a.NewCredential),
        "Give names of environment variables, never their values.",
    ),
    ("region", "/region", "region record", "region_name", a.NewRegion, "It names a place."),
    (
        *("connection_config", "/connectionconfig", "connection", "config_name", a.NewConnection),
        "It joins a driver, a credential and a region record.",
    ),
)
_RESOURCES: Any = (
    ("vpc", "/vpc", "VPC", a.NewVpc, "It needs a subnet."),
    ("security_group", "/securitygroup", "security group", a.NewGroup, "It is a firewall."),
    ("key", "/keypair", "key pair", a.New, "The private key is given once, as a handle."),
    (
        *("vm", "/vm", "VM", a.NewVm),
        "It is billed, and takes minutes. Its address and SSH may be ready only later."
        " To power one on, use control_vm.",
        *("start", "terminate"),
    ),
    ("disk", "/disk", "disk", a.NewDisk, "It is billed."),
    ("nlb", "/nlb", "network load balancer", a.NewBalancer, "It is billed."),
    ("myimage", "/myimage", "VM snapshot", a.NewImage, "start_vm takes it as a MyImage."),
    ("cluster", "/cluster", "Kubernetes cluster", a.NewCluster, "It is billed."),
)
_OTHERS: Any = (
    ("list_cloud_os", "GET", "/cloudos", a.Nothing, "List the providers that CB-Spider supports."),
    ("health_check", "GET", "/healthcheck", a.Nothing, "Tell whether CB-Spider is up."),
    ("list_vm_status", "GET", "/vmstatus", a.Connected, "List VMs with their power states."),
    ("get_vm_status", "GET", "/vmstatus/{name}", a.Named, "Tell a VM's power state."),
    ("control_vm", "PUT", "/controlvm/{name}", a.Control, "Suspend, resume or reboot a VM.", True),
    ("attach_disk", "PUT", "/disk/{name}/attach", a.WithVm, "Attach a disk to a VM."),
    ("detach_disk", "PUT", "/disk/{name}/detach", a.WithVm, "Take a disk off a VM.", True),
    ("add_nlb_vms", "POST", "/nlb/{name}/vms", a.WithVms, "Put VMs behind a load balancer."),
    ("remove_nlb_vms", "DELETE", "/nlb/{name}/vms", a.WithVms, "Take VMs off a balancer.", True),
    ("get_nlb_health", "GET", "/nlb/{name}/health", a.Named, "Tell which of its VMs are healthy."),
    ("list_tag", "GET", "/tag", a.Tagged, "List a resource's tags."),
    ("get_tag", "GET", "/tag/{key}", a.OneTag, "Show one tag of a resource."),
    ("create_tag", "POST", "/tag", a.NewTag, "Tag a resource. It may replace a value.", True),
    ("delete_tag", "DELETE", "/tag/{key}", a.OneTag, "Remove a tag from a resource.", True),
)


def operations() -> Iterator[Operation]:
    for record in _RECORDS:
        yield from _record(*record)
    for resource in _RESOURCES:
        yield from _resource(*resource)
    yield from (Operation(*other) for other in _OTHERS)
