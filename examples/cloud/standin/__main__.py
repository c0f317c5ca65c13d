"""Serve the stand-in until interrupted."""

import argparse
import contextlib
import threading

from . import PASSWORD, TOKEN, USERNAME, serving

parser = argparse.ArgumentParser(description="Serve a stand-in for CB-Spider and MC-Insight.")
parser.add_argument("port", nargs="?", type=int, default=1024)
port = parser.parse_args().port
try:
    with contextlib.suppress(KeyboardInterrupt), serving(port) as cloud:
        print("This is a stand-in: it reaches no cloud, and its catalogue and prices are made up.")
        print(f"CB-Spider   {cloud.url}  (user {USERNAME}, password {PASSWORD})")
        print(f"MC-Insight  {cloud.insight_url}/api/v1  (token {TOKEN})", flush=True)
        threading.Event().wait()
except (OSError, OverflowError) as error:
    parser.exit(1, f"Cannot listen on 127.0.0.1:{port}: {error}. Give another port.\n")
