"""The page in real Chromium.

test_inspector.py runs this file where only loopback can be reached, and on one event loop, so that the tests
share a browser. If SCREENSHOTS names a folder, they leave pictures there.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from proxy.capture.recorder import Recorder
from proxy.config import Config
from proxy.server.run import running
from tests.capture import traffic
from tests.capture.traffic import turn
from tests.conftest import Proxy
from tests.engines.grpc.model import THINKING_TEMPLATE, encode, write_model
from tests.engines.grpc.servers import ENGINES
from tests.support import wire

expect.set_options(timeout=15_000)

SCREENSHOTS = os.environ.get("SCREENSHOTS")
HOSTILE = '<img src=x onerror="window.hit=1"><script>window.hit=1</script></mark></td><a href="/x">'
# The page polls once a second, and most tests wait for several polls.
QUICK_POLLS = "{ const wait = setTimeout; setTimeout = (run, ms) => wait(run, ms === 1000 ? 100 : ms); }"
THINKING_OFF = {
    "chat": {"thinking": {"type": "disabled"}},
    "messages": {"thinking": {"type": "disabled"}},
    "responses": {"reasoning": {"effort": "none"}},
}
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB."

each_api = pytest.mark.parametrize("api", traffic.PATHS)


@pytest.fixture(scope="session")
async def context():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-software-rasterizer"]
        )
        context = await browser.new_context(device_scale_factor=1.5 if SCREENSHOTS else 1)
        await context.add_init_script(QUICK_POLLS)
        yield context
        await browser.close()


@pytest.fixture
async def page(context):
    page, errors = await context.new_page(), []
    await page.set_viewport_size({"width": 1400, "height": 900})
    page.console = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: page.console.append(message.text))
    yield page
    await page.close()
    assert errors == []


@pytest.fixture
def look(page):
    """At either width, nothing may stick out at the side."""

    async def look(name, height=900):
        for width in (900, 1400):
            await page.set_viewport_size({"width": width, "height": height})
            boxes = "[document.documentElement, ...document.querySelectorAll('main, #list')]"
            assert await page.evaluate(f"{boxes}.every((box) => box.scrollWidth <= box.clientWidth)")
            if SCREENSHOTS:
                await page.screenshot(path=f"{SCREENSHOTS}/{name}-{width}.png")

    return look


def row(page, request_id):
    return page.locator(".row", has=page.get_by_text(request_id, exact=True))


async def open_request(page, request_id):
    await page.mouse.move(600, 0)  # under the pointer, the list takes no new rows
    await row(page, request_id).click()
    await expect(page.locator("h2")).to_have_text(request_id)


def to_client(page, label):
    line = page.locator(".output tr", has=page.get_by_role("rowheader", name=label, exact=True))
    return line.locator("td").last


def setting(page, name):
    return page.locator("#settings tr", has=page.get_by_text(name, exact=True)).locator("td").first


async def download(page):
    async with page.expect_download() as started:
        await page.click("#download")
    saved = await started.value
    return saved.suggested_filename, json.loads((await saved.path()).read_bytes())


async def send(proxy, *request_ids):
    for request_id in request_ids:
        await proxy.chat({"X-Request-Id": request_id})


async def test_a_tour(page, inspected, engine, look):
    proxy = await inspected()
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto(proxy.inspector)
    await expect(page.locator("#detail")).to_contain_text("No requests yet")

    await page.uncheck("#live")
    await traffic.assorted(proxy, engine, pause=0.003)
    await page.check("#live")
    rows, title = page.locator(".row .id"), page.locator("h2")
    await expect(rows).to_have_count(5)
    await expect(title).to_have_text("agent-7f3a-turn-2")
    await expect(page.locator('mark.removed[title="reasoning.split"]')).to_have_text("</think>")
    await expect(page.locator('mark.added[data-name="coercion.to_string"]')).to_have_text('"372"')
    await expect(page.locator(".facts")).to_contain_text("First token")
    await page.locator("#live").blur()
    await look("tour")

    await page.get_by_role("button", name="coercion.to_integer").hover()
    await expect(page.locator("mark.lit")).to_have_text(['"2"', "2"])
    await page.keyboard.press("j")
    await expect(title).to_have_text("chat-88a1")
    await page.keyboard.press("/")
    await page.keyboard.type("AGENT-3")
    await expect(rows).to_have_text(["agent-3c44-turn-9"])
    await rows.click()
    await expect(page.locator(".problem")).to_contain_text("context_length_exceeded")
    await page.fill("#search", "")
    await page.select_option("#repair", "json_answer.fence")
    await expect(rows).to_have_text(["extract-07be"])
    await open_request(page, "extract-07be")
    await page.emulate_media(color_scheme="dark")
    await page.set_viewport_size({"width": 700, "height": 900})
    assert await page.evaluate("document.documentElement.scrollWidth") == 700
    assert page.console == []
    assert all(url.startswith(proxy.inspector) for url in fetched)


async def test_hostile_text_stays_text(page, inspected, engine):
    proxy = await inspected()
    traffic.refuses(engine, 500, HOSTILE)
    await send(proxy, "failed")
    text = f"{HOSTILE}</think>{HOSTILE}{wire.kimi_call('tide_table', HOSTILE)}"
    for system in ("Earlier.", HOSTILE):
        messages = [{"role": "system", "content": system}] * 2 + traffic.HISTORY
        await traffic.exchange(proxy, engine, HOSTILE, text, tools=traffic.TOOLS, messages=messages)
    await page.goto(proxy.inspector)

    await expect(page.locator("h2")).to_have_text(HOSTILE)
    await expect(page.locator(".row .id").first).to_have_text(HOSTILE)
    await expect(page.locator(".row .why")).to_have_text(HOSTILE)
    await expect(page.locator("mark.moved").first).to_have_text(HOSTILE)
    await expect(page.locator(".prefix .added")).to_contain_text("<script>")
    await page.locator("summary", has_text="system_messages").click()
    await expect(page.locator(".changes tr", has_text="messages[0].content")).to_contain_text("<script>")
    markup = page.locator("body :is(img, script, a[href='/x'])")
    assert await markup.count() == 0
    await open_request(page, "failed")
    await expect(page.locator(".cause")).to_have_text(HOSTILE)
    assert (await markup.count(), await page.evaluate("window.hit"), page.console) == (0, None, [])


# It never shows or saves the wrong thing


@asynccontextmanager
async def proxy_at(debug_port, engine):
    config = Config(upstream=engine.url, listen="127.0.0.1:0", debug_port=debug_port, engine="sglang")
    async with running(config) as url, aiohttp.ClientSession() as http:
        yield Proxy(url, http)


async def test_a_restart_swaps_no_request(page, engine, logs, look):
    title, notice = page.locator("h2"), page.locator("#notice")
    async with proxy_at(0, engine) as proxy:
        (url,) = (line["url"] for line in logs if line["event"] == "inspector_listening")
        await send(proxy, "before")
        await page.goto(url)
        await expect(title).to_have_text("before")
        address = page.url
        name, entry = await download(page)
        assert (name, entry["request_id"]) == (f"capture-{address.partition('#')[2]}.jsonl", "before")

    await expect(page.locator("#trouble")).to_contain_text("does not answer")
    await page.click("#download")
    await expect(notice).to_contain_text("Nothing was downloaded")
    await expect(title).to_have_text("before")

    async with proxy_at(int(url.rpartition(":")[2]), engine) as proxy:
        await send(proxy, *(f"after-{number}" for number in range(8)))
        await expect(page.locator(".row")).to_have_count(8)
        await expect(page.locator("#trouble")).to_contain_text("restarted")
        await expect(notice).to_contain_text("The proxy has restarted")
        await expect(page.locator("#download")).to_be_disabled()
        assert (await title.text_content(), page.url) == ("before", address)
        await look("restart")

        await page.reload()
        await expect(page.locator("#detail")).to_contain_text("The proxy has restarted")
        await open_request(page, "after-0")  # the first of its run, as "before" was
        other_name, entry = await download(page)
        assert (other_name != name, entry["request_id"]) == (True, "after-0")


async def test_a_request_that_has_left_the_ring_says_so(page, inspected):
    proxy = await inspected(debug_requests=2)
    await send(proxy, "old")
    await page.goto(proxy.inspector)
    await expect(page.locator("h2")).to_have_text("old")
    await page.uncheck("#live")
    await send(proxy, "b", "c")
    await page.locator("#download").dispatch_event("click")
    await expect(page.locator("#notice")).to_contain_text("has left the ring")
    await page.check("#live")
    await expect(page.locator("#download")).to_be_disabled()
    await expect(page.locator("h2")).to_have_text("old")
    await page.reload()
    await expect(page.locator("#detail")).to_contain_text("has left the ring")


async def test_the_output_is_what_a_messages_or_responses_client_got(page, inspected, engine, look):
    proxy = await inspected(messages_reasoning="asked")
    engine.says(f"{traffic.REASONING}</think>" + wire.kimi_call("tide_table", '{"days": 2}'))
    response = await traffic.ask(proxy, "messages", "claude", traffic.session("messages", 0))
    (use,) = json.loads(response.data)["content"]
    await page.goto(proxy.inspector)
    await expect(to_client(page, "id")).to_have_text(use["id"])
    assert json.loads(await to_client(page, "arguments").text_content()) == use["input"]
    await expect(page.locator(".output td:last-child", has_text="The user wants")).to_have_count(0)
    await expect(to_client(page, "finish")).to_have_text("tool_use")
    named = ["hidden_reasoning", "input_object", "stop_reason", "tool_use_id"]
    assert sorted(await page.locator(".chip.encoding").all_text_contents()) == [
        f"messages.{n}" for n in named
    ]
    await look("messages")

    engine.says("Hm.</think>" + wire.kimi_call("tide_table", "[372, 2]"))
    await traffic.ask(proxy, "messages", "broken", traffic.session("messages", 0, stream=True))
    await open_request(page, "broken")
    await expect(page.locator(".problem", has_text="Call 1")).to_contain_text(
        "in doubt, and the request failed"
    )
    await expect(page.locator(".chip.encoding", has_text="messages.broken_call")).to_be_visible()
    await look("broken-call")

    engine.says("Hm.</think>" + wire.kimi_call("patch", '{"input": "*** Begin"}'))
    body = {"model": "m", "input": "Go.", "tools": [{"type": "custom", "name": "patch"}]}
    *_, call = json.loads((await traffic.ask(proxy, "responses", "codex", body)).data)["output"]
    await open_request(page, "codex")
    await expect(to_client(page, "arguments")).to_have_text(call["input"])
    await expect(to_client(page, "id")).to_have_text(call["call_id"])
    await expect(page.locator(".chip.encoding")).to_have_text(["responses.custom_input", "responses.status"])


async def test_a_rewrite_with_too_many_changes_says_so_and_hides_no_switch(page, inspected):
    proxy = await inspected()
    await traffic.ask(proxy, "chat", "long", traffic.session("chat", 260, **THINKING_OFF["chat"]))
    await page.goto(proxy.inspector)
    await expect(page.locator(".rewrites summary").first).to_contain_text("thinking")
    await page.locator("summary", has_text="call_ids ×520").click()
    await expect(page.locator(".rewrites .notice")).to_contain_text("20 more changes")


# Failures come first


async def test_an_engines_error_stands_under_the_title(page, inspected, engine, look):
    proxy = await inspected(upstream_api_key="sk-engine-secret")
    traffic.refuses(engine, 403, "The key sk-engine-secret may not use this model.")
    await send(proxy, "forbidden")
    traffic.refuses(engine, 500, OUT_OF_MEMORY)
    for api in traffic.PATHS:
        await traffic.ask(proxy, api, f"whole-{api}", traffic.session(api, 1))
    engine.streams([wire.chunk({"content": "Hm.</think>High"}), wire.event({"error": OUT_OF_MEMORY})])
    for api in traffic.PATHS:
        await traffic.ask(proxy, api, f"broken-{api}", traffic.session(api, 1, stream=True))
    await page.goto(proxy.inspector)

    card = page.locator("article > .problem").first
    for api in traffic.PATHS:
        await open_request(page, f"whole-{api}")
        await expect(card).to_have_text(f"The engine answered 500{OUT_OF_MEMORY}")
        await open_request(page, f"broken-{api}")
        await expect(card).to_contain_text(re.compile(f"after the reply had begun.*{OUT_OF_MEMORY}"))
        await expect(to_client(page, "content")).to_have_text("High")
    await expect(card).to_be_in_viewport()
    await look("broken")
    assert (await download(page))[1]["error"]["message"] == OUT_OF_MEMORY
    await open_request(page, "forbidden")
    await expect(card).to_have_text(re.compile(r"answered 403The key (\*+|<hidden>) may not use this model"))
    await look("forbidden")


async def test_refusals_and_an_outage_are_listed(page, inspected, engine, look):
    proxy = await inspected(api_key=("right",), max_concurrent_requests=1)
    key, arrived = {"Authorization": "Bearer right"}, asyncio.Event()
    await proxy.chat(request_id="no-key", stream=True)

    @engine.on_chat
    async def hang(asked):
        arrived.set()
        await asked.hung_up()

    slow = asyncio.create_task(proxy.chat(key, request_id="slow"))
    await arrived.wait()
    await proxy.chat(key, request_id="one-too-many", stream=True)
    await engine.stop()
    await slow
    await proxy.chat(key, request_id="outage", stream=True)
    await page.goto(proxy.inspector)

    for name, status, cause, bodies in (
        ("outage", "503", "not reachable", 1),
        ("no-key", "401", "key", 0),
        ("one-too-many", "429", "limit of 1 concurrent", 0),
    ):
        await open_request(page, name)
        await expect(row(page, name).locator(".status")).to_have_text(status)
        await expect(page.locator(".cause")).to_contain_text(cause)
        await expect(page.locator(".about")).to_contain_text("· streamed")
        await expect(page.locator("summary", has_text="Request from the client")).to_have_count(bodies)
    await look("refused")


async def test_each_problem_has_a_badge_a_filter_and_a_card(page, inspected, engine, look):
    proxy = await inspected()
    calls = [wire.kimi_call("tide_table", f'{{"days": {days}}}', at) for at, days in enumerate((2, '"two"'))]
    await traffic.exchange(proxy, engine, "invalid", f"Hm.</think>{''.join(calls)}", tools=traffic.TOOLS)
    markup = "Hm.</think><|tool_calls_section_begin|>I cannot."
    await traffic.exchange(proxy, engine, "markup", markup, tools=traffic.TOOLS)
    await traffic.exchange(proxy, engine, "fine", "Hm.</think>Noon.")

    @engine.on_chat
    async def refuse_once(asked):
        asked.reply({"error": {"message": "Failed to compile the grammar."}}, 400)
        engine.says("Hm.</think>" + calls[0])

    strict = [{"type": "function", "function": {**traffic.TOOLS[0]["function"], "strict": True}}]
    await proxy.chat(request_id="again", tools=strict)

    @engine.on_chat
    async def hang(asked):
        asked.begin()
        await asked.send(wire.chunk({"content": "Hm.</think>High"}))
        await asked.hung_up()

    async with proxy.post(json={**wire.ASK, "stream": True, "request_id": "left"}) as response:
        await response.content.readuntil(b"High")
        response.close()
    await page.goto(proxy.inspector)

    for name, label, said in (
        ("left", "Client left", "in the middle of the reply"),
        ("again", "Second attempt", "Failed to compile the grammar.*Without the refused grammar"),
        ("markup", "Unrepaired markup", "got the markup as text"),
        (
            "invalid",
            "Invalid call",
            'Call 2, to tide_table, is invalid.*days: "two" is not of type "integer"',
        ),
    ):
        await page.select_option("#repair", label=label)
        await expect(page.locator(".row .id")).to_have_text([name])
        await expect(page.locator(".row .badge")).to_have_text(label.lower())
        await open_request(page, name)
        await expect(page.locator(".problem")).to_contain_text(re.compile(said))
        await look(name)
    await page.select_option("#repair", label="Any problem")
    await expect(page.locator(".row .id")).to_have_text(["left", "again", "markup", "invalid"])


async def test_each_repair_is_explained_and_each_coerced_value_marked(page, inspected, engine):
    proxy = await inspected()
    tools = [wire.tool("f", a="integer", b="integer", c="boolean", d="string")]
    call = wire.kimi_call("f", '{"a": "1", "b": "2", "c": "true", "d": 4}')
    await traffic.exchange(proxy, engine, "a", f"Hm.</think>{call}", tools=tools)
    await page.goto(proxy.inspector)
    marks = to_client(page, "arguments").locator("mark.added")
    await expect(marks).to_have_text(["1", "2", "true", '"4"'])
    names = [await mark.get_attribute("data-name") for mark in await marks.all()]
    assert names == [f"coercion.to_{kind}" for kind in ("integer", "integer", "boolean", "string")]
    explained = page.locator(".meanings dt", has_text="coercion.to_integer ×2").locator("+ dd")
    await expect(explained).to_contain_text("A string that spells an integer")
    await expect(page.locator(".meanings dd")).to_have_text([re.compile(r"\w.*\.$")] * 6)


# Long histories stay readable


@each_api
async def test_a_hundred_turns(page, inspected, engine, look, api):
    proxy = await inspected()
    engine.says("Noon.")
    for name, turns, time in (("turn-98", 98, "14:05"), ("turn-99", 99, "14:05"), ("turn-100", 100, "14:06")):
        body = traffic.session(api, turns, f"You read tide tables. It is {time} now.", **THINKING_OFF[api])
        await traffic.ask(proxy, api, name, body)
        await send(proxy, f"other-{turns}")
    await page.goto(proxy.inspector)

    await open_request(page, "turn-100")
    lines = page.locator(".rewrites summary b")
    names = [text.partition(" ")[0] for text in await lines.all_text_contents()]
    assert (names[0], names[-2:], len(names) < 8) == ("thinking", ["call_ids", "tool_names"], True)
    await expect(page.locator(".changes tr")).to_have_count(0)
    await expect(page.locator("#prefix")).to_contain_text("turn-99, at messages[0].content")
    await expect(page.locator(".prefix :is(.removed, .added)")).to_have_text(["5", "6"])
    await look(f"history-{api}")

    await page.locator("summary", has_text="call_ids ×200").click()
    paths = page.locator(".changes tbody th")
    await expect(paths).to_have_count(200)
    assert all(path.endswith((".id", ".tool_call_id")) for path in await paths.all_text_contents())
    await expect(page.locator(".changes tr").last).to_have_text(
        'messages[201].tool_call_id"call_0063""functions.tide_table:99"'
    )
    await page.get_by_role("link", name="turn-99", exact=True).click()
    await expect(page.locator("#prefix")).to_contain_text(re.compile("intact.*all 198 messages.*turn-98"))


async def test_long_reasoning_is_folded(page, inspected, engine, look):
    proxy = await inspected()
    thought = "".join(f"Step {number}: the tide turns.\n" for number in range(400))
    engine.says(f"{thought}</think>Noon.")
    await send(proxy, "long")
    await page.goto(proxy.inspector)
    await expect(to_client(page, "content")).to_be_in_viewport()
    await look("reasoning")
    reasoning = to_client(page, "reasoning")
    assert "Step 200:" not in await reasoning.inner_text()
    await reasoning.get_by_role("button", name="more characters").click()
    assert "Step 200:" in await reasoning.inner_text()


# It holds still


async def test_new_rows_do_not_move_the_list(page, inspected, look):
    proxy = await inspected()
    await send(proxy, *(f"old-{number}" for number in range(30)))
    await page.goto(proxy.inspector)
    for count, name in enumerate(("old-28", "old-3"), 1):  # under the pointer, then scrolled
        await row(page, name).hover()
        if count == 2:
            await page.mouse.move(600, 0)
        place = await row(page, name).bounding_box()
        await send(proxy, f"new-{count}")
        await expect(page.locator("#newer")).to_have_text(f"↑ {count} new")
        assert await row(page, name).bounding_box() == place
    await look("waiting")
    await page.click("#newer")
    await expect(row(page, "new-2")).to_be_in_viewport()
    await expect(page.locator("h2")).to_have_text("old-29")


async def test_a_failed_fetch_recovers(page, inspected):
    proxy = await inspected()
    await send(proxy, "a")
    await page.route("**/api/**", lambda route: route.abort())
    await page.goto(proxy.inspector)
    await expect(page.locator("#trouble")).to_contain_text("does not answer")
    await page.route("**/api/requests", lambda route: route.continue_())
    await expect(page.locator("#detail")).to_contain_text("could not be loaded")
    await page.unroute_all(behavior="wait")
    await expect(page.locator("h2")).to_have_text("a")
    await expect(page.locator("#trouble")).to_be_empty()


async def test_settings_show_what_was_detected(page, inspected, engine, look):
    models = {"object": "list", "data": [{"id": "moonshotai/Kimi-K2.5", "owned_by": "vllm"}]}
    engine.routes["/v1/models"] = models
    await engine.stop()
    proxy = await inspected(profile="auto", engine="auto", upstream_api_key="sk-engine-secret")
    await page.goto(f"{proxy.inspector}/#settings")
    await expect(page.locator("#detected")).to_contain_text("has not been found yet")
    await engine.start(engine.port)
    await send(proxy, "a")
    await expect(setting(page, "profile")).to_have_text("kimi-k2.5")
    await expect(setting(page, "engine")).to_have_text("vllm")
    await expect(setting(page, "--profile")).to_have_text("auto")
    await expect(setting(page, "--upstream-api-key")).to_have_text("<hidden>")
    assert "sk-engine-secret" not in await page.content()
    await look("settings")


async def test_settings_follow_a_reload(page, logs):
    config = Config(upstream="http://127.0.0.1:1", debug_port=0)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((recorder := Recorder()).close)
        await recorder.configure(config)
        await page.goto(f"{logs[-1]['url']}/#settings")
        await expect(setting(page, "--debug-requests")).to_have_text("200")
        await recorder.configure(replace(config, debug_requests=7))
        await expect(setting(page, "--debug-requests")).to_have_text("7")


async def test_the_keys_and_the_address(page, inspected):
    proxy = await inspected()
    await send(proxy, "wanted", "b", "c")
    await page.goto(proxy.inspector)
    title, detail = page.locator("h2"), page.locator("#detail")
    await expect(title).to_have_text("c")
    await page.keyboard.press("d")
    await expect(detail).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(row(page, "c")).to_be_focused()
    await page.keyboard.press("ArrowDown")
    await expect(title).to_have_text("b")
    await page.keyboard.press("/")
    await page.keyboard.type("want\n")
    await expect(title).to_have_text("wanted")
    await expect(detail).to_be_focused()

    await page.select_option("#repair", label="Any repair")
    await page.reload()
    await expect(title).to_have_text("wanted")
    await expect(page.locator("#search")).to_have_value("want")
    await expect(page.locator("#repair")).to_have_value("repaired")
    await page.get_by_role("link", name="Settings").click()
    await page.reload()
    await expect(page.locator("#settings")).to_be_visible()


# It shows only what happened


async def converse(proxy, engine, **turns):
    engine.says("Hm.</think>Done.")
    for name, body in turns.items():
        await traffic.ask(proxy, "chat", name, body)


async def test_conversations_that_share_a_call_stay_apart(page, inspected, engine, look):
    proxy, status, log = await inspected(), ("git status", "clean"), ("git log", "none")
    await converse(
        proxy,
        engine,
        a1=turn("Fix A."),
        a2=turn("Fix A.", status),
        b1=turn("Fix B."),
        b2=turn("Fix B.", status),
        c1=turn("Fix C.", system="It is 14:05."),
        c2=turn("Fix C.", status, system="It is 14:06."),
        a3=turn("Fix A.", ("git status", "[cleared]"), log),
        d2=turn("Fix D.", status, ("ls", "x"), system="Another."),
    )
    await page.goto(proxy.inspector)
    for name, said in (
        ("b2", "intact.*previous turn, b1,"),
        ("c2", r"differs.*previous turn, c1, at messages\[0\].content"),
        ("a3", r"differs.*previous turn, a2, at messages\[3\].content"),
        ("d2", "unknown"),
    ):
        await open_request(page, name)
        await expect(page.locator("#prefix")).to_contain_text(re.compile(said))
        await look(f"prefix-{name}")


async def test_a_change_is_sized_and_named(page, inspected, engine, look):
    proxy, step, rules = await inspected(), ("ls", "x"), "Be careful.\n" * 4250
    tools = [wire.tool("sh"), wire.tool("read"), wire.tool("edit")]
    await converse(
        proxy,
        engine,
        late1=turn("A", system=f"{rules}It is 14:05."),
        late2=turn("A", step, system=f"{rules}It is 14:06."),
        order1=turn("B", tools=tools),
        order2=turn("B", step, tools=tools[::-1]),
        ends1=turn("C", system="One.\nTwo.\n"),
        ends2=turn("C", step, system="One.\r\nTwo.\r\n"),
    )
    await page.goto(proxy.inspector)
    for name, said in (
        ("late2", "under 1% of that turn's messages"),
        ("order2", "The same tools come in another order.*sh, read, edit.*edit, read, sh"),
        ("ends2", "Only the line endings differ"),
    ):
        await open_request(page, name)
        await expect(page.locator("#prefix")).to_contain_text(re.compile(said))
        await look(f"prefix-{name}")


async def test_the_verdict_is_held_against_the_engines_count(page, inspected, engine, look):
    proxy, steps = await inspected(), [("ls", "x"), ("pwd", "/")]
    for number, cached in enumerate((0, 990, 16)):
        usage = {"prompt_tokens": 1000 + number, "prompt_tokens_details": {"cached_tokens": cached}}
        traffic.answers(engine, "Hm.</think>Done.", usage=usage)
        await traffic.ask(proxy, "chat", f"turn-{number}", turn("Go.", *steps[:number]))
    await page.goto(proxy.inspector)
    for name, verdict, said in (
        ("turn-1", "intact", "found 990 tokens"),
        ("turn-2", "not cached", "16 tokens"),
    ):
        await open_request(page, name)
        await expect(page.locator("#prefix .status")).to_have_text(verdict)
        await expect(page.locator("#prefix")).to_contain_text(said)
    await look("prefix-uncached")


async def test_a_rewrite_is_explained_and_only_its_change_is_painted(page, inspected, engine, look):
    proxy, body = await inspected(), turn("Go.", system="Be careful. " * 300)
    body["messages"].insert(1, {"role": "developer", "content": "Be brief."})
    await converse(proxy, engine, joined=body)
    await page.goto(proxy.inspector)
    fold = page.locator(".rewrites details", has=page.get_by_text("system_messages"))
    await fold.locator("summary").click()
    await expect(fold.locator(".meaning")).to_contain_text("become one system message")
    changed = fold.locator("tr", has_text="messages[0].content")
    await expect(changed.locator(":is(.added, .removed)")).to_have_text(["Be brief."])
    await look("append")


@pytest.mark.parametrize("kind", ENGINES, ids=lambda kind: kind.name)
async def test_over_grpc_the_prompt_is_shown_and_no_request(page, inspected, tmp_path, look, kind):
    engine = kind(write_model(tmp_path / "model", THINKING_TEMPLATE))
    await engine.start()
    try:
        proxy = await inspected(upstream=engine.url, engine="auto", model_dir=engine.folder)
        await converse(proxy, engine, first=turn("Go."), second=turn("Go.", ("ls", "x")))
    finally:
        await engine.stop()
    await page.goto(proxy.inspector)
    await expect(page.locator("h2")).to_have_text("second")
    await expect(page.locator(".about")).to_contain_text("over gRPC")
    shown = {text.partition(" ")[0] for text in await page.locator(".rewrites summary b").all_text_contents()}
    assert shown == set((await download(page))[1]["rewrites"])
    await expect(page.locator("article")).not_to_contain_text(re.compile("tool_choice|Request to the engine"))
    prompt = page.locator("details", has_text="Prompt, sent to the engine as token ids")
    await prompt.locator("summary").click()
    await expect(prompt.locator("pre")).to_contain_text("<|im_start|>user")
    assert encode(await prompt.locator("pre").text_content()) == list(engine.asked[-1].prompt)
    await expect(page.locator("#prefix .status")).to_have_text("intact")
    await look(f"grpc-{kind.name}", 1100)


def tides(*days):
    return "".join(wire.kimi_call("tide_table", f'{{"days": {each}}}', at) for at, each in enumerate(days))


async def test_each_faulty_call_has_its_reason_and_its_fate(page, inspected, engine, look):
    proxy = await inspected(recover=("empty_turn", "invalid_call"))
    for name, *texts in (
        ("late", "Hm.</think>", tides('"two"'), tides(2)),
        ("late-broken", "Hm.</think>", tides('"two"'), tides('"ten"')),
        ("half", "Hm.</think>" + tides('"two"', '"six"'), tides(2, '"six"')),
        ("empty", "Hm.</think>", "Noon."),
        ("doubt", "Hm.</think>" + tides("2 3"), tides(2)),
    ):
        traffic.answers(engine, *texts)
        await proxy.chat(request_id=name, tools=traffic.TOOLS)
    await page.goto(proxy.inspector)

    mended, broken = "was invalid, and a second try mended it", "is still invalid, and the client got it"
    for name, *said in (
        ("late", f'Call 1, to tide_table, {mended}days: "two" is not'),
        ("late-broken", f'Call 1, to tide_table, {broken}days: "two" is not'),
        (
            "half",
            f'Call 1, to tide_table, {mended}days: "two"',
            f'Call 2, to tide_table, {broken}days: "six"',
        ),
        ("doubt", r"Call 1, to tide_table, was in doubt, and a second try mended it\w+: \w.*\.$"),
    ):
        await open_request(page, name)
        await expect(page.locator(".problem", has_text=re.compile(r"^Call \d"))).to_have_text(
            [*map(re.compile, said)]
        )
        await look(f"faulty-{name}")
    for label, names in (
        ("Invalid call", ["doubt", "half", "late-broken", "late"]),
        ("Empty turn", ["empty", "late-broken", "late"]),
        ("Still wrong", ["half", "late-broken"]),
        ("Call in doubt", ["doubt"]),
    ):
        await page.select_option("#repair", label=label)
        await expect(page.locator(".row .id")).to_have_text(names)
    await expect(page.locator(".row .badge").first).to_have_text("call in doubt, mended")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stop_string_and_a_loop_are_told_as_they_were(page, inspected, engine, look, stream):
    proxy = await inspected()
    traffic.answers(engine, "Is it END?</think>Noon. END And more.")
    await proxy.chat(request_id="stopped", stop=["END"], stream=stream)
    traffic.answers(engine, "I should check the tides again. " * 400, "Noon.", pause=0.001)
    await proxy.chat(request_id="looped", stream=stream)
    await page.goto(proxy.inspector)

    await open_request(page, "stopped")
    await expect(to_client(page, "content")).to_have_text("Noon.")
    await expect(page.locator('mark.removed[title*="reasoning.stop_string"]').last).to_contain_text("END")
    await expect(page.locator("article")).not_to_contain_text("not seen in a replay")
    await look(f"stopped-{stream}")
    await open_request(page, "looped")
    said = "The proxy cut that short." if stream else "The engine ran to its end"
    await expect(page.locator(".problem", has_text="repeated itself")).to_contain_text(said)
    await look(f"looped-{stream}")


async def test_search_finds_every_id_and_all_of_an_error(page, inspected, engine):
    proxy = await inspected()
    engine.says("Hm.</think>Noon.")
    await send(proxy, "turn-1", "turn-10")
    engine_id = engine.generations[-2].json["rid"]
    ids = {}
    for api in ("messages", "responses"):
        ids[api] = json.loads((await traffic.ask(proxy, api, f"on-{api}", traffic.session(api, 0))).data)[
            "id"
        ]
    traffic.refuses(engine, 500, "Traceback. " * 60 + "NCCL watchdog")
    await send(proxy, "crashed")
    await page.goto(proxy.inspector)

    for text, name in (
        (ids["messages"], "on-messages"),
        (engine_id, "turn-1"),
        (ids["responses"], "on-responses"),
        ("nccl watchdog", "crashed"),
    ):
        await page.fill("#search", text)
        await expect(page.locator(".row .id")).to_have_text([name])
    await page.fill("#search", " turn-1 ")
    await expect(page.locator(".row .id")).to_have_text(["turn-10", "turn-1"])
    await page.keyboard.press("Enter")
    await expect(page.locator("h2")).to_have_text("turn-1")
