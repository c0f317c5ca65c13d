"""What the export of spans costs the chain workload: servers with and without it, in turns."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import psutil
import servers
import uvloop
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from throughput import AT_ONCE, load
from workloads import STEPS


class Counter(BaseHTTPRequestHandler):
    """A receiver that takes little from the cores which are measured."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        [group] = ExportTraceServiceRequest.FromString(body).resource_spans
        self.server.spans += len(group.scope_spans[0].spans)
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextmanager
def counting():
    with ThreadingHTTPServer(("127.0.0.1", 0), Counter) as receiver:
        receiver.spans = 0
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield receiver
        receiver.shutdown()


def cpu(child):
    top = psutil.Process(child.pid)
    return sum(sum(one.cpu_times()[:2]) for one in [top, *top.children(recursive=True)])


def measure(export, options):
    """Steps per second, and the server's microseconds of CPU for a step. Every span must come."""
    with counting() as receiver, tempfile.TemporaryDirectory() as folder:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}" * export,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": str(options.content),
        }
        with patch.dict(os.environ, variables), servers.missionlog(folder) as (url, child):

            def run(seconds):
                before = receiver.spans
                times, total = uvloop.run(
                    load([f"{url}/api/missions?wait=600"], "chain", AT_ONCE, seconds)
                )
                due, ended = len(times) * (len(STEPS) + 1) * export, time.monotonic()
                while receiver.spans - before < due:
                    assert time.monotonic() - ended < 2, "The export did not keep up."
                    time.sleep(0.02)
                assert receiver.spans - before == due
                return len(times) * len(STEPS), total

            run(2)  # starts actors
            before = cpu(child)
            steps, total = run(options.seconds)
            rate, cost = steps / total, (cpu(child) - before) / steps * 1e6
    print(f"{'with' if export else 'without'}: {rate:,.0f} steps/s, {cost:.0f} µs", flush=True)
    return rate, cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--content", action="store_true")
    options = parser.parse_args()
    figures = {False: [], True: []}
    for number in range(options.rounds):
        for export in (True, False) if number % 2 else (False, True):
            figures[export].append(measure(export, options))
    (plain, plain_cost), (rate, cost) = (
        map(statistics.median, zip(*rounds, strict=True)) for rounds in figures.values()
    )
    print(
        f"chain: {rate:,.0f} steps/s with export, {rate / plain:.2f}x {plain:,.0f} without;"
        f" CPU for a step {cost:.0f} µs, against {plain_cost:.0f}"
    )


if __name__ == "__main__":
    main()
