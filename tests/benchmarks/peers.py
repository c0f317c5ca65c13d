"""The peers behind `POST /WORKLOAD`. PEER, PEER_DATABASE and PEER_POOL choose the set-up."""

import asyncio
import itertools
import os
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypedDict

import orjson
from fastapi import FastAPI, Response
from workloads import SIZES, STEPS, edges, fetch, text

PEER, DATABASE = os.environ["PEER"], os.environ["PEER_DATABASE"]
POOL = int(os.environ["PEER_POOL"])
runners = {}


def graph_of(workload, saver):
    from langgraph.func import task
    from langgraph.graph import END, START, StateGraph

    call = task(fetch)

    def node(step):
        async def run(state):
            return {step: await call() if workload == "calls" else text(SIZES[workload])}

        return run

    def choice(source, target):
        async def choose(state):
            return target if " " in state[source] else END

        return choose

    # A channel for each step, so that Postgres stores each output once.
    builder = StateGraph(TypedDict("State", dict.fromkeys(STEPS, str), total=False))
    for step in STEPS:
        builder.add_node(step, node(step))
    for source, target in edges(workload):
        target = END if target == "end" else target
        if workload == "conditions" and source != "start":
            builder.add_conditional_edges(source, choice(source, target), [target, END])
        else:
            builder.add_edge(START if source == "start" else source, target)
    return builder.compile(checkpointer=saver)


async def open_savers(stack):
    savers = []
    for _ in range(POOL):  # a saver locks its connection, so the pool is one of savers
        if PEER == "langgraph-sqlite":
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver as Saver

            place = f"{DATABASE}/{uuid.uuid4()}.sqlite"  # a file each, so none waits for a lock
        else:
            from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver as Saver

            place = DATABASE
        savers.append(await stack.enter_async_context(Saver.from_conn_string(place)))
        await savers[-1].setup()
    return savers


async def start_langgraph(stack):
    savers = await open_savers(stack)
    for workload in SIZES:
        graphs = itertools.cycle([graph_of(workload, saver) for saver in savers])

        async def run(graphs=graphs):
            config = {"configurable": {"thread_id": str(uuid.uuid4())}}
            return await next(graphs).ainvoke({}, config, durability="sync")

        runners[workload] = run


def start_dbos(stack):
    from dbos import DBOS

    config = {"name": "peer", "system_database_url": DATABASE, "sys_db_pool_size": POOL}
    DBOS(config={**config, "log_level": "ERROR", "executor_id": str(os.getpid())})

    # In DBOS a step is itself the journaled call, and a condition is plain Python. So `calls` and
    # `conditions` ask no more of it than `chain`.
    @DBOS.step()
    def step(size):
        return text(size)

    @DBOS.workflow()
    def in_a_thread(size):
        return {name: step(size) for name in STEPS}

    @DBOS.step()
    async def async_step(size):
        return text(size)

    @DBOS.workflow()
    async def on_the_loop(size, fanout):
        if not fanout:
            return {name: await async_step(size) for name in STEPS}
        first = await async_step(size)
        middle = await asyncio.gather(*(async_step(size) for _ in STEPS[1:-1]))
        return dict(zip(STEPS, [first, *middle, await async_step(size)], strict=True))

    DBOS.launch()
    stack.callback(DBOS.destroy)
    for workload, size in SIZES.items():
        if PEER == "dbos-threads" and workload != "fanout":
            runners[workload] = lambda size=size: asyncio.to_thread(in_a_thread, size)
        else:
            runners[workload] = lambda size=size, w=workload: on_the_loop(size, w == "fanout")


@asynccontextmanager
async def lifespan(app):
    async with AsyncExitStack() as stack:
        if PEER.startswith("dbos"):
            start_dbos(stack)
        else:
            await start_langgraph(stack)
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/health")
async def health():
    return {}


@app.post("/{workload}")
async def launch(workload: str):
    results = {step: {"content": text} for step, text in (await runners[workload]()).items()}
    return Response(orjson.dumps({"status": "completed", "results": results}))
