"""What CloudHawk's tools take. A field's name, or its alias, is CB-Spider's in snake case."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    model_validator,
)

from ...cloud.orders import Cidr
from ...documents import Document


def _segment(text: str) -> str:
    if not text.strip(". ") or text != text.strip() or not text.isprintable():
        raise ValueError("give a name with no space around it")
    return text


def _is_set(variable: str) -> str:
    if not os.environ.get(variable) or variable.startswith("MISSIONLOG_"):
        raise ValueError("give the name of a variable that is set for the server, as in .env")
    return variable


def _pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _upper(text: Any) -> Any:
    return text.upper() if isinstance(text, str) else text


def _as(alias: str, **more: Any) -> Any:
    return Field(serialization_alias=alias, **more)


type Label = Annotated[str, AfterValidator(_segment)]
type Labels = Annotated[list[Label], Field(min_length=1)]
type Port = Annotated[int, Field(ge=1, le=65_535)]
type Count = Annotated[int, Field(ge=0)]
type Provider = Annotated[str, BeforeValidator(_upper), Field(description="Such as AWS")]
type Variable = Annotated[
    str,
    AfterValidator(_is_set),
    PlainSerializer(os.environ.__getitem__),
    Field(description="The name of the environment variable that holds it"),
]
type Kind = Literal["vpc", "subnet", "sg", "keypair", "vm", "nlb", "disk", "myimage", "cluster"]


class Nothing(Document):
    pass


class OfProvider(Document):
    provider: Provider | None = None


class Record(Document):
    name: Label


class NewDriver(Record):
    provider_name: Provider
    driver_lib_file_name: str = Field(description="Such as aws-driver-v1.0.so")


class Reference(Document):
    key: str = Field(description="Such as ClientId or ClientSecret")
    env: Variable = _as("value")


class NewCredential(Record):
    provider_name: Provider
    values: list[Reference] = _as("key_value_info_list", min_length=1)


class NewRegion(Record):
    provider_name: Provider
    region: str = Field(description="The cloud's name for it, such as ap-northeast-2")
    zone: str | None = None

    def model_dump(self, **_: Any) -> dict[str, Any]:
        place = {"Region": self.region} | ({"Zone": self.zone} if self.zone else {})
        return {
            "name": self.name,
            "provider_name": self.provider_name,
            "key_value_info_list": _pairs(place),
            "available_zone_list": [self.zone] if self.zone else [],
        }


class NewConnection(Record):
    provider_name: Provider
    driver_name: Label
    credential_name: Label
    region_name: Label = Field(description="A region record of create_region")


class Connected(Document):
    connection_name: Label


class Named(Connected):
    name: Label


class Removal(Named):
    force: bool | None = Field(
        default=None, description="Drop the record even if the cloud keeps, and bills, the resource"
    )


class New(Named):
    tags: Annotated[dict[str, str], PlainSerializer(_pairs)] | None = _as("tag_list", default=None)


class Subnet(Record):
    ipv4_cidr: Cidr
    zone: str | None = None


class NewVpc(New):
    ipv4_cidr: Cidr
    subnets: list[Subnet] = _as("subnet_info_list", min_length=1)


class Rule(Document):
    direction: Literal["inbound", "outbound"]
    protocol: Annotated[Literal["TCP", "UDP", "ICMP", "ALL"], BeforeValidator(_upper)] = _as(
        "ip_protocol"
    )
    # CB-Spider would take a missing one for the whole world.
    cidr: Cidr = Field(description="Who is let through. 0.0.0.0/0 is everyone")
    from_port: int = Field(default=-1, description="For TCP and UDP")
    to_port: int = Field(default=-1, description="from_port if left out")

    @model_validator(mode="after")
    def _ports_fit(self) -> Self:
        last = self.from_port if self.to_port == -1 else self.to_port
        if self.protocol in ("TCP", "UDP") and not 1 <= self.from_port <= last <= 65_535:
            raise ValueError("give from_port, and any to_port above it, within 1 to 65535")
        if self.protocol in ("ICMP", "ALL") and (self.from_port, last) != (-1, -1):
            raise ValueError(f"{self.protocol} takes no ports")
        return self.model_copy(update={"to_port": last})


class NewGroup(New):
    vpc_name: Label
    rules: list[Rule] = _as("security_rules")


class NewVm(New):
    image_name: str = Field(description="An image's id, or the name of a MyImage")
    image_type: Literal["PublicImage", "MyImage"] = "PublicImage"
    spec_name: str = _as("vm_spec_name")
    vpc_name: Label
    subnet_name: Label
    security_group_names: Labels
    key_pair_name: Label
    root_disk_type: str | None = None
    root_disk_size: Count | None = Field(default=None, description="GB")
    data_disk_names: list[Label] | None = None
    user_id: str | None = _as("vm_user_id", default=None, description="For Windows")
    password_env: Variable | None = _as("vm_user_passwd", default=None)


class Control(Named):
    action: Literal["suspend", "resume", "reboot"]


class NewDisk(New):
    disk_type: str = "default"
    disk_size: Count | Literal["default"] = Field(default="default", description="GB")
    zone: str | None = None


class WithVm(Named):
    vm_name: Label


class Endpoint(Document):
    protocol: Annotated[str, BeforeValidator(_upper)] = "TCP"
    port: Port


class Checker(Endpoint):
    interval: Count | None = None
    timeout: Count | None = None
    threshold: Count | None = None


class Backends(Endpoint):
    vms: list[Label] = Field(default=[])


class NewBalancer(New):
    vpc_name: Label
    type: Literal["PUBLIC", "INTERNAL"]
    scope: Literal["REGION", "GLOBAL"] = "REGION"
    listener: Endpoint
    health_checker: Checker
    vm_group: Backends | None = None


class WithVms(Named):
    vms: Labels


class NewImage(New):
    source_vm: Label


class NodeGroup(Record):
    key_pair_name: Label
    on_auto_scaling: bool = False
    desired_node_size: Count
    min_node_size: Count
    max_node_size: Count
    image_name: str | None = None
    spec_name: str | None = _as("vm_spec_name", default=None)
    root_disk_type: str | None = None
    root_disk_size: Count | None = None


class NewCluster(New):
    vpc_name: Label
    subnet_names: Labels
    security_group_names: Labels
    version: str | None = None
    node_groups: list[NodeGroup] | None = _as("node_group_list", default=None)


class Tagged(Connected):
    resource_type: Kind
    resource_name: Label


class OneTag(Tagged):
    key: Label


class NewTag(OneTag):
    value: str

    def model_dump(self, **options: Any) -> dict[str, Any]:
        fields = super().model_dump(**options)
        fields["tag"] = {"key": fields.pop("key"), "value": fields.pop("value")}
        return fields


class Page(Document):
    limit: int = Field(default=20, ge=1, le=200)
    offset: int = Field(default=0, ge=0)

    def of(self, items: list[Any]) -> dict[str, Any]:
        end = self.offset + self.limit
        page = [i._asdict() if hasattr(i, "_asdict") else i for i in items[self.offset : end]]
        more = {"next_offset": end} if end < len(items) else {}
        return {"total": len(items), **more, "items": page}


class Prices(Page, Connected):
    region_name: Label = Field(description="The cloud's name for it, such as us-east-1")
    spec_name: str = Field(default="", description="A part of it")
