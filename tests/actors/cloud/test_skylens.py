"""SkyLens gives the same answers from MC-Insight and from CB-Spider's own catalogue."""

import asyncio

import pytest
import swagger
from clouds import clouded
from missionlog.actors.tools.skylens.questions import Images
from missionlog.actors.tools.skylens.records import Image
from rig import chain

VIRGINIA = {"csp": "AWS", "region": "us-east-1"}


@pytest.fixture(params=[True, False], ids=["insight", "spider"])
def insight(request):
    return request.param


async def test_all_nine_tools(tmp_path, cloud, insight):
    async with clouded(tmp_path, cloud, insight=insight) as live:
        tools = (await live.client.tools("skylens"))["tools"]
        assert [tool["effect"] for tool in tools] == ["read"] * 9

        async def ask(tool, **arguments):
            return await live.use(f"skylens.get_{tool}", **arguments)

        assert await ask("supported_csp") == {"csp": ["aws", "azure", "gcp"]}
        assert await ask("region_filters", csp="aws") == {"aws": ["ap-northeast-2", "us-east-1"]}
        regions = await ask("regions", region="us-", limit=1)
        assert (regions["total"], regions["next_offset"]) == (2, 1)
        images = await ask("vm_images", **VIRGINIA, os="Ubuntu", architecture="x86_64")
        assert [one["os"].split()[1] for one in images["items"]] == ["24.04", "22.04", "20.04"]
        specs = await ask("vm_specs", **VIRGINIA, min_vcpu=2, max_vcpu=2, min_memory_gib=4)
        assert [(s["name"], s["hourly_price"], s["architecture"]) for s in specs["items"]] == [
            ("t4g.medium", 0.032, "arm64"),
            ("t3.medium", 0.04, "x86_64"),
            ("m5.large", 0.096, "x86_64"),
            ("c5.large", None, "x86_64"),
        ]
        assert (await ask("vm_specs", **VIRGINIA, min_gpus=1))["items"][0]["name"] == "g4dn.xlarge"
        prices = await ask("price_info", **VIRGINIA, name="t3.small", currency="usd")
        assert 0.02 in [one["price"] for one in prices["items"]]
        won = await ask("price_info", **VIRGINIA, currency="KRW")
        assert (won["total"], "are in USD" in won["note"]) == (0, True)
        assert (await ask("image_filters", **VIRGINIA))["architecture"] == ["arm64", "x86_64"]
        assert (await ask("spec_filters", **VIRGINIA))["vcpu"] == [1, 2, 4, 8]
        assert (await ask("price_filters", **VIRGINIA))["currency"] == ["USD"]
        assert "'us-east-1'?" in await ask("vm_specs", csp="aws", region="us-east1")
    assert {one.path.startswith("/api/v1") for one in cloud.requests} == {insight}
    if swagger.SWAGGER.exists() and not insight:
        assert [problem for one in cloud.requests for problem in swagger.problems(one)] == []


async def test_compare_asks_its_regions_side_by_side(tmp_path, cloud):
    holds = [cloud.hold("GET", f"/priceinfo/vm/{region}") for region in ("us-east-1", "westus")]
    async with clouded(tmp_path, cloud) as live:
        asking = live.client.compare("aws:us-east-1", "azure:westus", "gcp:mars", min_vcpu=4)
        comparing = asyncio.create_task(asking)
        for hold in holds:
            assert await asyncio.to_thread(hold.reached.wait, 30)
        for hold in holds:
            hold.release()
        aws, azure, mars = (await comparing)["regions"]
    assert aws["specs"][0]["name"] == "m6g.xlarge"
    assert azure["specs"][0]["vcpu"] == 4
    assert "no region 'mars'" in mars["error"]


async def test_a_list_over_the_limit_of_an_answer_is_read_and_cut_down(tmp_path, cloud):
    async def pricing(ctx):
        return await ctx.tool("skylens.get_vm_specs", VIRGINIA | {"limit": 1})

    cloud.price_padding = 70 << 20
    async with clouded(tmp_path, cloud, pricing=pricing) as live:
        content = (await live.run(chain("pricing")))["results"]["pricing"]["content"]
    assert "0.012" in content and len(content) < 500


@pytest.mark.parametrize(
    "best_first",
    [
        [
            "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260801",
            "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20240423",
            "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20260801",
            "ubuntu/images/hvm-ssd-gp3/ubuntu-plucky-25.04-amd64-server-20250415",
        ],
        [
            "ubuntu-24_04-lts:server",
            "0001-com-ubuntu-server-jammy:22_04-lts",
            "ubuntu-24_04-lts:cvm",
        ],
        ["ubuntu-2404-noble-amd64-v20260801", "ubuntu-2204-jammy-v1", "ubuntu-accelerator-2404"],
    ],
)
def test_images_as_clouds_name_them(best_first):
    names = ["Cloud9Ubuntu-2024-05-14T11-35", *best_first[::-1]]
    images = [
        Image.of("Available", 8, f"i{n}", os, "X86_64", "Linux") for n, os in enumerate(names)
    ]

    def found(os):
        asked = Images(**VIRGINIA, os=os, architecture="x86_64")
        return [one.os for one in sorted(filter(asked.fits, images), key=lambda one: one.rank)]

    assert found("ubuntu") == best_first
    assert found("Ubuntu 22.04") == [name for name in best_first if "jammy" in name]
