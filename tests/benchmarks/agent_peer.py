"""LangChain's agent behind `POST /ROUNDS`. It takes the variables of `peers.py`, and PEER_MODEL."""

import itertools
import os
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from peers import open_savers

agents = {}


@tool
async def samples__echo(message: str) -> str:
    """Repeat a message."""
    return message


@asynccontextmanager
async def lifespan(app):
    async with AsyncExitStack() as stack:
        savers = await open_savers(stack)
        for rounds in ("10", "200"):
            model = ChatOpenAI(
                model="gpt-4o",
                base_url=f"{os.environ['PEER_MODEL']}/{rounds}",
                api_key="none",
                streaming=bool(os.environ["PEER_STREAMS"]),
                stream_usage=True,
            )
            built = [create_agent(model, [samples__echo], checkpointer=one) for one in savers]
            agents[rounds] = itertools.cycle(built)
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/health")
async def health():
    return {}


@app.post("/{rounds}")
async def converse(rounds: str):
    config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 1_000}
    state = await next(agents[rounds]).ainvoke({"messages": ["Go"]}, config, durability="sync")
    return {"status": "completed", "spent": {"calls": len(state["messages"]) - 1}}
