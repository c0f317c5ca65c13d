"""An ordinary LangGraph graph. Only its model and its tools come from Missionlog."""

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from missionlog.actors import Context


def build(model: BaseChatModel, tools: list[BaseTool]):
    async def think(state: MessagesState):
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_edge("tools", "think")
    return graph.add_conditional_edges("think", tools_condition).compile()


async def assistant(ctx: Context) -> str:
    graph = build(ctx.model(), await ctx.tools())
    state = await graph.ainvoke({"messages": [ctx.mission]})
    return state["messages"][-1].text
