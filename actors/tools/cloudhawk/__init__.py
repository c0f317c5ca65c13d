"""`builtin: cloudhawk`: runs infrastructure on any cloud, through CB-Spider."""

from typing import Any

from mcp.server import Server

from ....events import Json
from ..host import Host
from ..kinds import CloudHawkSettings
from ..table import Entry, serving
from .arguments import Prices
from .operations import Operation, operations
from .prices import price_list
from .requests import Requester
from .spider import spider
from .variables import check_variables


def server(own: CloudHawkSettings, host: Host) -> Server[Any]:
    service = spider(own, host.http)

    def entry(one: Operation) -> Entry:
        requester, changes = Requester(service, one), one.method != "GET"
        check = requester.check if one.lookup else None
        about = one.name, one.description, one.arguments

        async def run(arguments: Any) -> Json:
            check_variables(arguments, own.credential_env)
            return await requester.run(arguments)

        return Entry(*about, run, changes, one.destroys, check)

    async def prices(asked: Prices) -> Json:
        found = await price_list(service, asked.connection_name, asked.region_name)
        return asked.of([one for one in found if asked.spec_name.lower() in one.name.lower()])

    priced = Entry("get_price_info", "Ask the cloud for its VM prices. It is slow.", Prices, prices)
    return serving("CloudHawk", [*map(entry, operations()), priced], host)
