"""The pages for missions, traffic, approvals, audit and the overview, in Chromium."""

import json
import re
import zipfile

import httpx
import pytest
from browsing import NEWSLETTER, signed_in, staged
from playwright.sync_api import expect
from rig import chain, edges

pytestmark = pytest.mark.browser

HOSTILE = (
    '<img src="http://evil.test/a" onerror="window.owned=1"><script>window.owned=1</script>'
    " ![x](http://evil.test/b) [y](javascript:window.owned=1) ${window.owned=1} {{7*7}}"
)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory, model):
    with staged(tmp_path_factory.mktemp("site"), model) as project:
        project.newsletter = project.client.launch(NEWSLETTER, wait=120)["missionId"]
        yield project


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as arriving:
        page.get_by_role("link", name=name).or_(page.get_by_role("button", name=name)).click()
    return arriving.value.path()


def test_a_mission_is_started_from_the_form_and_watched_to_its_end(page, site):
    page.get_by_text("New mission").click()
    page.get_by_label("What is to be done?").fill("문을 열어라")
    page.get_by_label("Agents, in the order").click()
    page.get_by_role("option", name="gate").click()
    page.keyboard.press("Escape")
    expect(page.locator("[data-node=gate]")).to_be_visible()
    page.get_by_role("tab", name="Attachments").click()
    key = {"name": "key.txt", "mimeType": "text/plain", "buffer": b"1"}
    page.locator("input[type=file][multiple]").set_input_files(key)
    expect(page.get_by_text("key", exact=True)).to_be_visible()
    press(page, "Start mission")
    expect(page.locator("[data-node=gate].running")).to_be_visible()
    site.release(page.url.partition("id=")[2])
    expect(page.locator("[data-node=end].completed")).to_be_visible()
    page.get_by_role("tab", name="Results").click()
    expect(page.get_by_text("Opened, with key.txt")).to_be_visible()
    assert "문을 열어라" in download(page, "Report").read_text()


def test_a_file_that_is_wrong_is_explained_and_a_mission_can_be_cancelled(page):
    page.goto("/ui/start")
    page.get_by_role("tab", name="File").click()
    text = json.dumps(chain("gate")).replace('"end"', '"ende"').encode("utf-16")
    file = {"name": "m.json", "mimeType": "application/json", "buffer": text}
    page.locator("input[type=file]:not([multiple])").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("must have an 'end' node")
    page.get_by_label("The mission, as it will be sent").fill(json.dumps(chain("gate")))
    press(page, "Start mission")
    press(page, "Cancel")
    expect(page.locator(".head .pill")).to_have_text("cancelled")
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()


def test_the_list_is_live_searched_and_paged(page, site):
    for number in range(22):
        site.client.register(chain("gate", text=f"Batch job {number}"))
    expect(page.get_by_text("Batch job 21")).to_be_visible()
    page.get_by_placeholder("Search").fill("JOB batch")
    expect(page.get_by_text("1 to 20 of 22")).to_be_visible()
    press(page, "Older")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_placeholder("Search").fill(site.newsletter[:6])
    expect(page.locator("tbody tr")).to_contain_text(["$0.0090"])


def test_the_slider_shows_each_moment_and_sessions_do_not_share_it(page, site, browser):
    events = site.client.events(site.newsletter)["events"]
    [paid, *_] = (event["seq"] for event in events if event.get("usage"))
    page.goto(f"/ui/mission?id={site.newsletter}&tab=conversation")
    head, slider = page.locator(".ml .head"), page.locator("#time input[type=range]")
    expect(head).to_contain_text("$0.0090")
    slider.fill(str(paid))
    expect(head).to_contain_text("$0.0045")
    expect(page.locator("[data-node=analyst].running")).to_be_visible()
    expect(page.locator("[data-node=writer].idle")).to_be_visible()
    expect(page.get_by_text("The tool answered")).to_have_count(0)
    with signed_in(browser, site.url, site.token) as other:
        other.goto(page.url)  # the address holds the moment
        expect(other.locator(".ml .head")).to_contain_text(f"Event {paid} of")
        press(other, "Back")
        expect(other.locator(".ml .head")).to_contain_text("Tokens 0")
    press(page, "Step")
    expect(head).to_contain_text(f"Event {paid + 1} of")
    press(page, "Play")
    expect(page.get_by_text("The tool answered")).to_be_visible()
    expect(head).to_contain_text("completed")
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    page.get_by_role("tab", name="Timeline").click()
    page.locator(".span.model").first.click()
    expect(page.locator(".inspector")).to_contain_text("/v1/chat/completions")
    expect(page.locator(".inspector")).to_contain_text("I will add up the two counts.")


def test_the_right_end_follows_and_an_erased_mission_leaves_an_open_page(page, site):
    mission = site.client.launch(chain("gate", text="A secret plan"))["missionId"]
    page.goto(f"/ui/mission?id={mission[:8]}")
    head, slider = page.locator(".ml .head"), page.locator("#time input[type=range]")
    expect(head).to_contain_text("Event 3 of 3")
    slider.fill("1")
    expect(head).to_contain_text("Event 1 of 3")
    slider.fill("3")
    expect(head).to_contain_text("Event 3 of 3")
    site.release(mission)
    expect(head).to_contain_text("Event 5 of 5")
    site.client.erase(mission)
    expect(page.get_by_text("Its content was erased")).to_be_visible()
    assert "secret plan" not in page.content()


def test_replay_fork_and_compare(page, site):
    page.goto(f"/ui/mission?id={site.newsletter}")
    page.locator("[data-node=writer]").click()
    expect(page.locator(".inspector h3")).to_have_text("writer #2")
    press(page, "Replay")
    expect(page.get_by_text("The replay is identical")).to_be_visible(timeout=90_000)
    press(page, "Fork from here")
    page.get_by_label("New instructions").fill("Three releases.")
    press(page, "Start the fork")
    expect(page.get_by_text("They first part at")).to_contain_text("writer")
    row = page.locator("tr.differs", has_text="Two releases").first
    expect(row.locator("td").nth(1)).to_contain_text("Two releases")
    expect(row.locator("td").nth(2)).to_contain_text("Three releases.")
    fork = page.url.partition("id=")[2][:8]
    page.get_by_text("Forked from").click()
    expect(page.locator(".ml .head code")).to_have_text(site.newsletter[:8])
    press(page, "Compare")
    page.get_by_label("Compare with a run").click()
    page.get_by_role("option", name=fork).click()
    expect(page.get_by_text("They first part at")).to_be_visible()


def test_the_relay_reads_as_four_messages(page, site):
    site.client.launch(chain("agent_a", text="Please read the file"), wait=60)
    page.goto("/ui/traffic")
    expect(page.locator(".arrow.event")).to_have_count(4)
    press(page, "event")
    words = ["prompt · POST", "tool call · POST", "tool response · 200", "response · 200"]
    expect(page.locator(".arrow")).to_have_count(4)
    expect(page.locator(".arrow")).to_contain_text(words)
    page.locator(".message").nth(2).click()
    expect(page.locator(".inspector")).to_contain_text('"filename": "hello.txt"')
    assert len(json.loads(download(page, "HAR").read_text())["log"]["entries"]) == 2


def test_a_doubt_is_settled(page, site):
    mission = site.client.launch(chain("payer"), wait=60)["missionId"]
    page.goto("/ui/approvals")
    expect(page.locator("nav .badge")).to_have_text("1")
    page.get_by_label("Result").fill('{"receipt": 7}')
    page.wait_for_timeout(3_500)  # the page has been drawn anew, and the text has stayed
    press(page, "It happened")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    assert site.client.results(mission, 60)["results"]["payer"]["content"] == '{"receipt": 7}'


def test_audit_and_overview(page, site):
    page.goto("/ui/audit")
    press(page, "Verify the log")
    expect(page.get_by_text("Intact:")).to_be_visible()
    page.locator("#sql textarea").fill("SELECT '<b>x</b>' AS a FROM range(1000)")
    press(page, "Run")
    expect(page.get_by_role("cell", name="<b>x</b>")).to_have_count(200)
    page.locator("#export input").click()
    page.get_by_role("option", name=site.newsletter[:8]).click()
    bundle = download(page, "Download the bundle")
    assert "manifest.json" in zipfile.ZipFile(bundle).namelist()
    page.locator("input[type=file]").set_input_files(bundle)
    expect(page.locator(".ml .head code")).to_have_text(site.newsletter[:8])
    page.goto("/ui/overview")
    expect(page.locator(".plot.usd strong")).to_have_text("$0.0090")
    for row in ("writer python 1 of 1 up", "samples 7 up", "127.0.0.1"):
        expect(page.get_by_role("row", name=row)).to_be_visible()


def test_hostile_text_stays_text(page, site):
    mission = chain("parrot", "relay", "grump", text=HOSTILE, steps={"relay": {"agent": "agent_a"}})
    mission = site.client.launch(mission, wait=60)["missionId"]
    events = site.client.events(mission)["events"]
    picks = [one["seq"] for one in events if one["type"].endswith("Started") and one["path"]]
    tabs = ("timeline", "conversation", "traffic", "events", "results", f"compare&with={mission}")
    places = [
        f"mission?id={mission}&tab={tab}&pick={pick}"
        for tab, pick in zip(tabs, picks, strict=False)
    ]
    for place in ("", *places, "mission?id=<img src=x>"):
        page.goto(f"/ui/{place}")
        expect(
            page.get_by_text("No one mission" if "<" in place else "<img src=").first
        ).to_be_visible()
        assert page.evaluate("window.owned") is None
        assert page.locator(".page .ml :is(img, script, [href^=javascript])").count() == 0


def test_nothing_is_open_without_signing_in_and_no_file_with_it(page, site):
    with httpx.Client(base_url=site.url, trust_env=False) as stranger:
        for path in ("", "config", "gradio_api/info", f"download/report/{site.newsletter}"):
            assert stranger.get(f"/ui/{path}").status_code == 401
        assert stranger.post("/ui/gradio_api/upload").status_code == 401
        assert (
            stranger.post("/ui/session", headers={"Authorization": "Bearer x"}).status_code == 401
        )
    token = site.folder / ".missionlog/token"
    for path in (
        f"gradio_api/file={token}",
        f"gradio_api/file/{token}",
        "gradio_api/proxy=http://a",
    ):
        assert page.request.get(f"/ui/{path}").status == 404
    assert page.request.get("/api/missions").status == 401  # the cookie is for the pages alone
    press(page, "Sign out")
    page.goto(f"/ui/mission?id={site.newsletter}")
    page.get_by_label("Token").fill(site.token)
    press(page, "Sign in")
    expect(page.locator(".ml .head code")).to_have_text(site.newsletter[:8])


def test_a_link_with_a_pass_signs_in(page, site):
    page.context.clear_cookies()
    login = {"username": "admin", "password": site.token}
    entry = page.request.post("/api/auth/login", data=login).json()["token"]
    page.goto(f"/ui/signin#{entry}")
    expect(page.get_by_role("heading", name="Missions")).to_be_visible()
    assert entry not in page.url


def test_more_tabs_than_a_browser_has_connections(page, site):
    for _ in range(7):
        tab = page.context.new_page()
        tab.goto(f"/ui/mission?id={site.newsletter}")
        expect(tab.locator(".ml .head .pill")).to_have_text("completed")


def test_a_second_click_does_not_decide_the_next_card(page, site):
    missions = [site.client.launch(chain("payer"), wait=60)["missionId"] for _ in range(3)]
    page.goto("/ui/approvals")
    cards = page.locator(".approval")
    expect(cards).to_have_count(3)
    cards.last.get_by_label("Result").fill("7")
    button = cards.first.get_by_role("button", name="Give it up")
    box = button.bounding_box()
    button.dblclick()
    expect(page.locator(".decided")).to_contain_text("Give it up")
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.move(0, 0)
    page.wait_for_function("!document.querySelector('.decided')", polling="raf")
    assert len(site.client.approvals()["approvals"]) == 2
    page.reload()
    expect(cards.last.get_by_label("Result")).to_have_value("7")
    for mission in missions[1:]:
        site.client.decide(site.client.approvals(mission)["approvals"][0]["id"], decision="fail")


def test_each_button_of_a_diverged_call_settles_it(page, site):
    spec = chain("drifter", steps={"drifter": {"retries": 1}})
    outcomes = {
        "Use the recorded result": ("completed", ["old"]),
        "Go on with the new call": ("completed", ["old", "new"]),
        "Fail the step": ("failed", ["old"]),
    }
    missions = [site.client.launch(spec)["missionId"] for _ in outcomes]
    page.goto("/ui/approvals")
    expect(page.locator(".approval .diverged")).to_have_count(3)
    for mission, (label, (status, writes)) in zip(missions, outcomes.items(), strict=True):
        card = page.locator(f"[data-approval^='{mission}']")
        card.get_by_role("button", name=label).click()
        expect(card).to_have_count(0)
        assert site.client.results(mission, 60)["status"] == status
        assert (site.folder / f"{mission}.ledger").read_text().split() == writes


def test_an_unchanged_fork_starts_at_the_failed_step_and_reuses_its_calls(page, site):
    workflow = edges("start>reader", "start>critic", "critic>writer", "reader>end", "writer>end")
    mission = site.client.launch({"mission": "fix", "workflow": workflow}, wait=60)["missionId"]
    (site.folder / "fix").write_text("pkg/__init__.py: 2*3*4 is **24**")
    page.goto(f"/ui/mission?id={mission}")
    expect(page.locator(".head .pill")).to_have_text("failed")
    press(page, "Fork from here")
    expect(page.get_by_label("Begin again at the step")).to_have_value("reader")
    text = page.get_by_label("The mission's text")
    text.fill("edited")
    page.reload()
    expect(page.locator(".head .pill")).to_have_text("failed")
    press(page, "Fork from here")
    expect(text).to_have_value("edited")
    expect(page.get_by_label("New instructions")).to_have_value("")
    text.fill("fix")
    page.get_by_role("button", name="Start the fork").dblclick()
    expect(page.get_by_text("Forked from")).to_be_visible()
    expect(page.locator(".head .pill")).to_have_text("completed")
    assert (site.folder / "fix.reads").read_text() == "read\n"
    page.get_by_role("tab", name="Conversation").click()
    answer = page.locator(".answer", has_text="pkg/__init__.py: 2*3*4 is 24")
    answer.get_by_text("Raw").click()
    expect(answer.locator("pre")).to_have_text("pkg/__init__.py: 2*3*4 is **24**")


def test_the_form_needs_an_agent_and_keeps_edited_yaml(page):
    page.goto("/ui/start")
    task, source = page.get_by_label("What is to be done?"), page.get_by_label("as it will be sent")
    task.fill("First")
    expect(source).to_have_value(re.compile("mission: First"))
    press(page, "Start mission")
    expect(page.locator(".notice").get_by_role("alert")).to_contain_text("Pick at least one agent")
    source.fill("mission: Mine")
    task.fill("Second")
    expect(page.get_by_text("What you wrote below is kept")).to_be_visible()
    page.reload()
    expect(task).to_have_value("Second")
    expect(source).to_have_value("mission: Mine")
    press(page, "Replace it with the form")
    expect(source).to_have_value(re.compile("mission: Second"))
