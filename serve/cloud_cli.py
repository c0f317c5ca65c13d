"""The arguments of `missionlog cloud`."""

from typing import Annotated, Any

import typer
from typer import Option

from .options import AsJson, Config

app = typer.Typer(description="Compare and provision VMs, through CB-Spider.", no_args_is_help=True)

Amount = Annotated[float | None, Option(ge=0)]
Memory = Annotated[float | None, Option("--min-memory", ge=0, description="In GiB.")]
Architecture = Annotated[str | None, Option("--arch", description="x86_64 or arm64.")]
Limit = Annotated[int, Option(description="How many specs to show.")]


def _cloud(given: dict[str, Any]):
    from .cloud import Cloud

    return Cloud(given.pop("config"), given.pop("json"))


@app.command()
def connections(config: Config = None, json: AsJson = False) -> None:
    """List CB-Spider's connections."""
    _cloud(locals()).connections()


@app.command()
def recommend(
    csp: Annotated[str, Option(description="A provider, such as aws.")],
    region: Annotated[str, Option(description="Such as us-east-1.")],
    min_vcpu: Amount = None,
    max_vcpu: Amount = None,
    min_memory_gib: Memory = None,
    min_gpus: Amount = None,
    architecture: Architecture = None,
    limit: Limit = 10,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List a region's cheapest specs of a size."""
    given = dict(locals())
    _cloud(given).compare([f"{given.pop('csp')}:{given.pop('region')}"], given)


@app.command()
def compare(
    regions: Annotated[str, Option(description="Such as aws:us-east-1,azure:westus.")],
    min_vcpu: Amount = None,
    max_vcpu: Amount = None,
    min_memory_gib: Memory = None,
    min_gpus: Amount = None,
    architecture: Architecture = None,
    limit: Limit = 3,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """List the cheapest specs of a size in several regions."""
    given = dict(locals())
    _cloud(given).compare(given.pop("regions").replace(",", " ").split(), given)


@app.command()
def provision(
    connection_name: Annotated[str, Option("--conn", "--connection")],
    name: Annotated[str | None, Option(show_default="missionlog-vm")] = None,
    csp: Annotated[str | None, Option(show_default="the connection's")] = None,
    region: Annotated[str | None, Option(show_default="the connection's")] = None,
    os: Annotated[
        str | None, Option(description="Or an image's id.", show_default="ubuntu")
    ] = None,
    spec: Annotated[str | None, Option(show_default="the cheapest that fits")] = None,
    min_vcpu: Amount = None,
    max_vcpu: Amount = None,
    min_memory_gib: Memory = None,
    min_gpus: Amount = None,
    architecture: Architecture = None,
    vpc: Annotated[str | None, Option(show_default="NAME-vpc")] = None,
    ssh_from: Annotated[str | None, Option(metavar="CIDR", show_default="only the VPC")] = None,
    approve: Annotated[bool, Option("--yes", description="Approve the plan unseen.")] = False,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Create a VM with its network, firewall and key, after showing the plan and its price."""
    given = dict(locals())
    _cloud(given).provision(given)


@app.command()
def provisions(config: Config = None, json: AsJson = False) -> None:
    """List what was provisioned, and what a failure left."""
    _cloud(locals()).provisions()
