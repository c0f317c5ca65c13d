"""A pytest plugin that selects the test tiers and distributes the tests over workers."""

import os
import shlex
import subprocess
import sys

import isolate_network
import pytest

# Longest test file first, so that no worker starts a long file when the other is nearly done.
SLOW_TIERS = ("cluster", "browser", "ray", "vendor_cli", "local_model", "fuzz")
ISOLATED_TIERS = {"cluster", "browser", "ray", "vendor_cli"}
SLOW_WORKER_COUNT = 2  # not the core count: each worker can run a Ray server
DEFAULT_WORKER_COUNT = 4  # the default tier has one Ray server, and many of its tests wait
# Checked once: the cluster tests later enter a private namespace that has a bridge.
IS_NETWORK_ISOLATED = isolate_network.is_network_isolated()

# Container images often disable the bytecode cache. Each of the hundreds of processes that the
# tests start would then compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_addoption(parser):
    parser.addoption("--all-tiers", action="store_true", help="also run the slow test tiers")


def get_argument_paths(config):
    """Return the files and directories that the command line names, by path or by node id."""
    return {
        (config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args
    }


def get_worker_command():
    """Give each worker its own network namespace if possible, so that ports cannot collide."""
    isolate = [sys.executable, isolate_network.__file__]
    probe = subprocess.run([*isolate, "true"], capture_output=True)
    return [sys.executable] if probe.returncode else [*isolate, sys.executable]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    option = config.option
    if not config.pluginmanager.has_plugin("xdist"):
        return
    if hasattr(config, "workerinput"):
        option.loadgroup = True  # a worker reads the command line, not the options set below
        return
    if option.dist == "no":
        option.dist, option.loadscopereorder = "loadgroup", False
    if option.numprocesses is not None or option.tx or option.help or option.version:
        return
    needs_terminal = option.usepdb or option.trace or option.capture == "no"
    if not needs_terminal and any(path.is_dir() for path in get_argument_paths(config)):
        count = SLOW_WORKER_COUNT if option.all_tiers or option.markexpr else DEFAULT_WORKER_COUNT
        option.tx = [f"popen//python={shlex.join(get_worker_command())}"] * count


def get_tiers(item):
    return {tier for tier in SLOW_TIERS if item.get_closest_marker(tier)}


def uses_shared_server(item):
    return "shared_server" in item.fixturenames


def get_group(item):
    """Return the name of the group of tests that run in order on one worker with `item`."""
    return "shared_server" if uses_shared_server(item) else item.nodeid.partition("::")[0]


def get_priority(item):
    tiers = get_tiers(item) | ({"ray"} if uses_shared_server(item) else set())
    return min(map(SLOW_TIERS.index, tiers), default=len(SLOW_TIERS))


def deselect_slow_tiers(config, items):
    named_paths = get_argument_paths(config)
    selected, deselected = [], []
    for item in items:
        is_selected = not get_tiers(item) or item.path.resolve() in named_paths
        (selected if is_selected else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


def schedule_groups(items):
    groups = {}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group := get_group(item)))
        groups.setdefault(group, []).append(item)
    ordered = sorted(groups.values(), key=lambda group: min(map(get_priority, group)))
    items[:] = [item for group in ordered for item in group]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not (config.option.all_tiers or config.option.markexpr):
        deselect_slow_tiers(config, items)
    if hasattr(config, "workerinput"):
        schedule_groups(items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs_isolation = get_tiers(item) & ISOLATED_TIERS or uses_shared_server(item)
    if needs_isolation and not IS_NETWORK_ISOLATED:
        pytest.skip("It needs a loopback-only network namespace: run it with ./bootstrap pytest.")
