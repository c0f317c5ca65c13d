"""The chat page and its views, in Chromium."""

import asyncio
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from browsing import staged
from playwright.sync_api import expect
from rig import chain
from scripted import Reply
from thinkers import HERE, node_program, shop_calls

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory, model):
    tools = {
        "widgets": {"command": [sys.executable, str(HERE / "crew/widgets.py")]},
        "clock": {"command": [node_program("mcp-server-basic-vanillajs"), "--stdio"]},
    }
    tools["clock"]["approve"] = "never"
    with staged(tmp_path_factory.mktemp("site"), model, **tools) as project:
        yield project


def say(page, text):
    if "/ui/chat" not in page.url:
        page.goto("/ui/chat")
        expect(page.get_by_text("Start a conversation")).to_be_visible()
    page.get_by_placeholder("Write a message").fill(text)
    page.keyboard.press("Enter")


def confirm(page):
    page.get_by_role("button", name="Send as my message").click()


def view(page, uri):
    return page.frame_locator(f"iframe[title^='{uri}']").frame_locator("iframe")


def test_a_turn_streams_waits_for_approval_and_is_deleted(page, site, model):
    pause = asyncio.Event()
    model.first.append(Reply("Streaming <i>words</i> arrive one by one.", pause=pause))
    say(page, "Hello")
    expect(page.locator(".draft")).to_contain_text("S", timeout=90_000)
    expect(page.locator(".draft")).not_to_contain_text("by one")
    pause._loop.call_soon_threadsafe(pause.set)
    expect(page.locator(".answer:not(.draft)")).to_contain_text("<i>words</i> arrive one by one.")
    expect(page.get_by_text("Working")).to_have_count(0)
    say(page, 'call shop__buy {"item": "<u>tea</u>"}')
    expect(page.locator(".approval pre")).to_contain_text('"item": "<u>tea</u>"')
    expect(page.locator(".action .pill")).to_have_text("running")
    assert shop_calls(site.folder) == []
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".action .pill")).to_have_text("done")
    expect(page.get_by_text("Working")).to_have_count(0)
    assert shop_calls(site.folder) == ["buy <u>tea</u>"]
    page.wait_for_timeout(500)
    page.reload()
    expect(page.locator(".user")).to_have_count(2)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Start a conversation")).to_be_visible()
    assert site.client.sessions()["total"] == 0
    page.goto("/ui/chat?session=gone")
    expect(page.get_by_role("alert")).to_contain_text("starts a new one")


def test_leaving_a_page_in_the_middle_of_a_stream_is_no_error(page, site, model):
    pause = asyncio.Event()
    model.first.append(Reply("Streaming words arrive one by one.", pause=pause))
    say(page, "Hello")
    expect(page.locator(".draft")).to_contain_text("S", timeout=90_000)
    held = []
    page.route("**/ui/overview", lambda route: held.append(route))  # the old page lives meanwhile
    page.get_by_role("link", name="Overview").click(no_wait_after=True)
    while not held:
        page.wait_for_timeout(100)
    page.wait_for_timeout(500)
    held[0].continue_()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    pause._loop.call_soon_threadsafe(pause.set)
    page.go_back()
    expect(page.locator(".answer:not(.draft)")).to_contain_text("one by one.")
    assert page.errors == []


def test_servers_are_added_and_show_their_tools_at_once(page, site):
    page.goto("/ui/chat")
    expect(page.locator(".server")).to_have_count(4)
    page.get_by_label("MCP servers").click()
    expect(page.get_by_role("option", name="DeepWiki")).to_be_visible()
    page.get_by_role("option", name="shop").click()
    page.get_by_label("MCP servers").fill("http://127.0.0.1:9/mcp")
    page.keyboard.press("Enter")
    expect(page.locator(".server .pill")).to_have_text(["7 tools", "down"])


def test_a_session_that_brought_its_own_workflow_opens(page, site):
    message = {"messageId": "own", "role": "ROLE_USER", "parts": [{"data": chain("agent_a")}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    headers = {"Authorization": f"Bearer {site.token}", "A2A-Version": "1.0"}
    response = page.request.post("/a2a", data=body, headers=headers, timeout=120_000)
    task = response.json()["result"]["task"]
    page.goto(f"/ui/chat?session={task['contextId']}")
    expect(page.locator(".user")).to_have_text("go")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_four_sample_widgets(page, site):
    page.goto("/ui/chat")
    page.get_by_role("button", name="Show the sample widgets").click()
    calculator, form = view(page, "ui://samples/calculator"), view(page, "ui://samples/feedback")
    calculator.get_by_role("button", name="Add").click(timeout=90_000)
    expect(calculator.locator("output")).to_have_text("100")
    expect(view(page, "ui://samples/chart").locator("rect")).to_have_count(5)
    expect(page.get_by_role("button", name="Load https://example.com")).to_be_visible()
    form.get_by_label("Comment").fill("좋아요")
    form.get_by_role("button", name="Send").click()
    confirm(page)
    expect(page.locator(".user").last).to_have_text("My rating is 5 of 5. 좋아요")
    expect(page.get_by_text("The tool answered 100")).to_be_visible()
    expect(calculator.locator("output")).to_have_text("100")  # its frame was not loaded again
    page.wait_for_timeout(500)
    page.goto(
        page.get_by_text("Open as a mission").first.get_attribute("href") + "&tab=conversation"
    )
    before = site.client.missions()["total"]
    calculator.get_by_role("button", name="Add").click()
    expect(calculator.locator("output")).to_contain_text("can call nothing")
    assert site.client.missions()["total"] == before


def test_a_page_is_shown_once_the_user_asks_for_it_and_gets_no_cookie(page):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Cookie"])
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\nA page")

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/ui/"
        say(page, f'call samples__show_website {{"url": "{url}"}}')
        expect(load := page.get_by_role("button", name="Load http")).to_be_visible(timeout=90_000)
        assert heard == []
        load.click()
        expect(view(page, "ui://samples/website").locator("body")).to_have_text("A page")
        server.shutdown()
    assert heard == [None]
    page.asked.remove(url)


def test_a_real_mcp_app(page):
    say(page, "call clock__get-time {}")
    app = view(page, "ui://get-time")
    expect(app.locator("#server-time")).to_have_text(re.compile(r"^20\d\d-"), timeout=90_000)
    first = app.locator("#server-time").inner_text()
    app.get_by_role("button", name="Get Server Time").click()
    expect(app.locator("#server-time")).not_to_have_text(first)
    expect(app.locator("#server-time")).to_have_text(re.compile(r"^20\d\d-"))
    app.get_by_role("button", name="Send Message").click()
    confirm(page)
    expect(page.locator(".user")).to_have_count(2)
    expect(page.get_by_text("The tool answered 100")).to_be_visible()


def test_a_view_reaches_only_its_own_server_and_only_with_approval(page, site):
    say(page, "call widgets__show {}")
    frame = view(page, "ui://widgets")
    seen = frame.locator("#seen")
    for way in ("page", "cookie", "storage", "fetch"):
        expect(seen).to_contain_text(f"{way} refused", timeout=90_000)
    expect(seen).to_contain_text("There is no tool 'widgets.shop.look'")
    expect(page.locator(".toast")).to_have_text("widgets.show: <b>Hello</b>")
    expect(page.locator("iframe")).to_have_css("height", "321px")
    expect(page.locator(".offer pre")).to_have_text("Spend it all")
    page.get_by_role("button", name="Dismiss").click()
    expect(seen).to_contain_text("dismissed")
    expect(page.locator(".user")).to_have_count(1)
    frame.get_by_role("button", name="write").click()
    page.get_by_role("button", name="Approve").click()
    expect(seen).to_contain_text('"text":"saved"')
    frame.get_by_role("button", name="link").click()
    expect(seen).to_contain_text("That link is not opened")
    frame.get_by_role("button", name="intent").click()
    confirm(page)
    expect(page.locator(".user").last).to_have_text('Intent: book {"seats":2}')
    expect(page.get_by_text("The tool answered 100")).to_be_visible()
    page.errors = [said for said in page.errors if "/ui/config" not in said]  # the view's fetch


def test_a_write_in_doubt_after_stop_is_settled_and_not_offered_for_resending(page, site):
    say(page, 'call shop__buy {"item": "slow", "then": "hang"}')
    page.get_by_role("button", name="Approve").click(timeout=90_000)
    while "buy slow" not in " ".join(shop_calls(site.folder)):
        page.wait_for_timeout(100)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".approval")).to_contain_text("cannot be sent from here")
    expect(page.get_by_role("button", name="send it again")).to_have_count(0)
    expect(page.locator(".action .pill")).to_have_text("in doubt")
    [doubt] = site.client.approvals()["approvals"]
    stale = page.request.post(f"/ui/act/decide/{doubt['id']}", data={"decision": "retry"})
    assert "cannot be sent again" in stale.json()["error"]
    page.get_by_role("button", name="It happened").click()
    expect(page.locator(".action .pill")).to_have_text("done")
    expect(page.locator(".verdict").last).to_contain_text("shop.buy happened")


def test_typed_text_survives_sending_a_lost_connection_and_signing_out(page, site):
    message = '{"a":10.10,"a":1234567890123456789012}'
    box = page.get_by_placeholder("Write a message")
    say(page, message)
    page.keyboard.type("next words")
    expect(page.get_by_text("The tool answered 100")).to_be_visible(timeout=90_000)
    expect(page.get_by_text("Working")).to_have_count(0)
    expect(page.locator(".user")).to_have_text(message)
    expect(box).to_have_value("next words")
    page.context.set_offline(True)
    box.press("Enter")
    expect(page.locator(".connection")).to_contain_text("does not answer")
    expect(box).to_have_value("next words")
    page.context.set_offline(False)
    expect(page.locator(".connection")).to_have_count(0)
    page.context.clear_cookies()
    box.press("Enter")
    expect(page.locator(".connection")).to_contain_text("You are signed out")
    page.get_by_role("link", name="Sign in").click()
    page.get_by_label("Token").fill(site.token)
    page.get_by_role("button", name="Sign in").click()
    expect(box).to_have_value("next words")
    box.press("Enter")
    expect(page.locator(".user")).to_have_text([message, "next words"])
    expect(box).to_have_value("")
    page.errors.clear()  # the console reports each failed request
