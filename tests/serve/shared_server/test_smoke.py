"""One short test on real Ray for each feature whose full tests are in a slow tier."""

import httpx
import pytest
from rig import chain, contents

PAGES = ("", "start", "mission", "traffic", "chat", "approvals", "audit", "overview")


@pytest.fixture
def mission(live):
    return live.client.launch(chain("shout", text="smoke"), wait=60)["missionId"]


@pytest.fixture
def browser_session(live):
    with httpx.Client(base_url=live.url, trust_env=False, timeout=120) as session:
        assert session.get("/ui/").status_code == 401
        token = (live.folder / ".missionlog/token").read_text().strip()
        login = session.post("/api/auth/login", json={"username": "admin", "password": token})
        headers = {"Authorization": f"Bearer {login.json()['token']}"}
        session.post("/ui/session", headers=headers).raise_for_status()
        yield session


def test_a_mission_is_forked_replayed_exported_and_verified(live, mission):
    fork = live.invoke_json("fork", mission, "--at", "shout", "--mission", "bye")["missionId"]
    assert contents(live.client.results(fork, wait=60)) == {"shout": "BYE"}
    assert "+BYE" in live.invoke("diff", mission, fork).stdout
    assert live.invoke_json("state", mission, "--at", "3")["status"] == "running"
    assert "Identical" in live.invoke("replay", mission).stdout
    live.invoke_json("export", mission, "smoke.zip")
    assert live.invoke_json("verify", "smoke.zip")["intact"]
    assert live.invoke("sql", "SELECT 7 AS n", "--csv").stdout.split() == ["n", "7"]


def test_the_pages_are_served_after_signing_in(browser_session, mission):
    for page in PAGES:
        assert "gradio" in browser_session.get(f"/ui/{page}").raise_for_status().text
    assert "SMOKE" in browser_session.get(f"/ui/download/report/{mission}").text
