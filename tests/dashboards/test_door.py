"""What needs no browser."""

import subprocess
import sys


def test_a_server_starts_without_gradio():
    code = (
        "import sys, missionlog.serve.deployment, missionlog.gateway.app;"
        "from missionlog.dashboards import door; import fastapi;"
        "door.open_in(fastapi.FastAPI(), 'http://127.0.0.1:1', None);"
        "print('gradio' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
