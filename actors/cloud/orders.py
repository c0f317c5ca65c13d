"""What a user asks for: a size of VM, or a whole one."""

from ipaddress import IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ..documents import Document
from ..parsing import parse


def _network(text: str) -> str:
    try:
        return str(IPv4Network(text))
    except ValueError as error:
        raise ValueError(f"write a network, such as 203.0.113.0/24 ({error})") from None


type Cidr = Annotated[str, AfterValidator(_network)]
type Amount = Annotated[float, Field(ge=0)]


class Size(Document):
    min_vcpu: Amount | None = None
    max_vcpu: Amount | None = None
    min_memory_gib: Amount | None = None
    max_memory_gib: Amount | None = None
    min_gpus: Amount | None = None
    architecture: Literal["x86_64", "arm64"] | None = None


class Order(Size):
    connection_name: str = Field(min_length=1, max_length=200)
    name: str = Field(
        default="missionlog-vm",
        pattern=r"^[A-Za-z][A-Za-z0-9-]{0,49}$",
        description="A VM that has this name already is reported, and no other is made",
    )
    csp: str | None = Field(default=None, description="If given, it must be the connection's")
    region: str | None = Field(default=None, description="Likewise")
    os: str = Field(default="ubuntu", description="Words of an image's name, or its id")
    spec: str | None = Field(default=None, description="Only this spec, and no spare")
    vpc: str | None = Field(
        default=None, min_length=1, description="One that exists. Else NAME-vpc"
    )
    ssh_from: Cidr | None = Field(
        default=None, description="The CIDR that may reach port 22. Else only the VPC may"
    )


def read_order(text: str) -> Order:
    return Order.check(parse(text.encode(), "The order", as_yaml=True), "The order")
