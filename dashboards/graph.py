"""Lays a workflow out from left to right."""

import json
from collections import defaultdict
from functools import lru_cache
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

HEIGHT, _GAP, _ROW, _MARGIN = 40, 64, 52, 16


class Node(NamedTuple):
    name: str
    agent: str
    x: float
    y: float
    width: float


class Edge(NamedTuple):
    source: str
    target: str
    path: str
    label: str
    x: float
    y: float


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    width: float
    height: float


def _edge(a: Node, b: Node, label: str, floor: float) -> Edge:
    if b.x <= a.x:  # it leads back, below all nodes
        x, to = a.x + a.width / 2 + 12, b.x + b.width / 2 - 12
        path = f"M{x},{a.y + HEIGHT} C{x},{floor + 26} {to},{floor + 26} {to},{b.y + HEIGHT + 3}"
        return Edge(a.name, b.name, path, label, (x + to) / 2, floor + 30)
    x, y, to, end = a.x + a.width, a.y + HEIGHT / 2, b.x - 3, b.y + HEIGHT / 2
    lift = 48 * (to - x > 2.5 * _GAP and abs(end - y) < HEIGHT)  # over the nodes between
    path = f"M{x},{y} C{x + _GAP / 2},{y - lift} {to - _GAP / 2},{end - lift} {to},{end}"
    return Edge(a.name, b.name, path, label, (x + to) / 2, (y + end) / 2 - lift * 0.75 - 6)


@lru_cache(64)
def laid_out(workflow_json: str) -> Graph:
    workflow = json.loads(workflow_json)
    edges, steps = workflow["workflow"], workflow.get("steps", {})
    before: defaultdict[str, list[str]] = defaultdict(list)
    for edge in edges:
        before[edge["to"]] += [] if edge.get("max_visits") else [edge["from"]]
    depth: dict[str, int] = {}
    columns: defaultdict[int, list[str]] = defaultdict(list)
    for name in TopologicalSorter(before).static_order():
        depth[name] = max((depth[one] + 1 for one in before[name]), default=0)
        columns[depth[name]].append(name)
    tall = max(map(len, columns.values()), default=0) * _ROW - (_ROW - HEIGHT)
    nodes: dict[str, Node] = {}
    x = 8.0
    for _, names in sorted(columns.items()):
        names.sort(key=lambda name: fmean([nodes[one].y for one in before[name]] or [0]))
        agents = [steps.get(name, {}).get("agent", name) for name in names]
        ends = names in (["start"], ["end"])
        width = 56 if ends else max(124, 40 + 7.6 * min(max(map(len, names + agents)), 22))
        top = _MARGIN + (tall - len(names) * _ROW + _ROW - HEIGHT) / 2
        for row, (name, agent) in enumerate(zip(names, agents, strict=True)):
            nodes[name] = Node(name, agent, x, top + row * _ROW, width)
        x += width + _GAP
    drawn: list[Edge] = []
    for edge in edges:
        when = edge.get("when", "")
        label = when if isinstance(when, str) else f"“{when['contains']}”"
        label += f" ≤{edge['max_visits']}" if edge.get("max_visits") else ""
        drawn.append(_edge(nodes[edge["from"]], nodes[edge["to"]], label.strip(), _MARGIN + tall))
    loops = any(edge.get("max_visits") for edge in edges)
    return Graph(
        list(nodes.values()), drawn, max(x - _GAP + 8, 0), max(tall, 0) + 2 * _MARGIN + 20 * loops
    )
