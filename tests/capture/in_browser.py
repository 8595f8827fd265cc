"""The page in real Chromium. test_inspector.py runs this file where only loopback can be reached."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.capture import traffic
from tests.support import wire

expect.set_options(timeout=30_000)

HOSTILE = '<img src=x onerror="window.hit=1"><script>window.hit=1</script></mark></td><a href="/x">'


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1360, "height": 960}, device_scale_factor=1.5)
        page.problems = []
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("console", lambda message: page.problems.append(message.text))
        yield page
        await browser.close()


async def test_a_tour(page, inspected, engine, tmp_path):
    proxy = await inspected(upstream_api_key="sk-engine-secret")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto(proxy.inspector)
    await expect(page.locator("#detail")).to_contain_text("No requests yet")

    await page.uncheck("#live")
    await traffic.assorted(proxy, engine, pause=0.01)
    await page.check("#live")
    rows, title = page.locator(".row .id"), page.locator("h2")
    await expect(rows).to_have_count(5)
    await expect(title).to_have_text("agent-7f3a-turn-2")
    await expect(page.locator('mark.removed[title="reasoning.split"]')).to_have_text("</think>")
    await expect(page.locator('mark.added[data-name="coercion.to_string"]')).to_have_text('"372"')
    await expect(page.locator("tr", has_text="messages[2].tool_call_id")).to_contain_text("tide_table:0")
    await expect(page.locator(".facts")).to_contain_text("First token")
    await page.locator("#live").blur()
    await page.screenshot(path=tmp_path / "inspector.png")

    await page.get_by_role("button", name="coercion.to_integer").hover()
    await expect(page.locator("mark.lit")).to_have_text(['"2"', "2"])
    async with page.expect_download() as download:
        await page.get_by_text("Download capture").click()
    assert b'"agent-7f3a-turn-2"' in (await (await download.value).path()).read_bytes()

    await page.keyboard.press("j")
    await expect(title).to_have_text("chat-88a1")
    await page.keyboard.press("/")
    await page.keyboard.type("AGENT")
    await expect(rows).to_have_text(["agent-7f3a-turn-2", "agent-3c44-turn-9"])
    await page.select_option("#repair", "Errors")
    await rows.click()
    await expect(page.locator("#detail")).to_contain_text("context_length_exceeded")
    await page.fill("#search", "")
    await page.select_option("#repair", "json_answer.fence")
    await expect(rows).to_have_text(["extract-07be"])
    await rows.click()
    await expect(title).to_have_text("extract-07be")
    await page.emulate_media(color_scheme="dark")
    await page.set_viewport_size({"width": 700, "height": 900})
    await page.screenshot(path=tmp_path / "narrow.png")
    assert await page.evaluate("document.documentElement.scrollWidth") == 700

    await page.set_viewport_size({"width": 1360, "height": 900})
    await page.get_by_role("link", name="Settings").click()
    await expect(page.locator("tr", has=page.get_by_text("--upstream-api-key", exact=True))).to_contain_text(
        "<hidden>"
    )
    await page.screenshot(path=tmp_path / "settings.png")
    assert "sk-engine-secret" not in await page.content()
    assert page.problems == []
    assert all(url.startswith(proxy.inspector) for url in fetched)


async def test_hostile_text_stays_text(page, inspected, engine):
    proxy = await inspected()
    text = f"{HOSTILE}</think>{HOSTILE}{wire.kimi_call('tide_table', HOSTILE)}"
    messages = [{"role": "system", "content": HOSTILE}] * 2 + [{"role": "user", "content": HOSTILE}]
    await traffic.exchange(proxy, engine, HOSTILE, text, tools=traffic.TOOLS, messages=messages)
    await page.goto(proxy.inspector)

    await expect(page.locator("h2")).to_have_text(HOSTILE)
    await expect(page.locator(".row .id")).to_have_text(HOSTILE)
    await expect(page.locator("mark.moved").first).to_have_text(HOSTILE)
    await expect(page.locator("tr", has_text="messages[0].content")).to_contain_text("<script>")
    assert await page.locator("body :is(img, script, a[href='/x'])").count() == 0
    assert await page.evaluate("window.hit") is None
    assert page.problems == []
