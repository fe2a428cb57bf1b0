"""The page in Chromium, on a whole daemon."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from support.home import OWNER_TOKEN
from support.model_server import call, finish
from support.run_states import column

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=20_000)


@pytest.fixture
def database_url():
    return None


@pytest.fixture
async def page(home):
    """Logged in, at the size of a phone. A script's error or a breach of the content policy fails the test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "Chromium is not on PATH"
    home.agent("a", tools=["files", "ask"], approve=["write_file"])
    home.agent("b")
    await home.start()
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page = await browser.new_page(viewport={"width": 360, "height": 640}, base_url=home.url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        await page.goto(f"/login?token={OWNER_TOKEN}")
        yield page
        await browser.close()
    assert not faults


async def test_a_run_is_started_and_approved_by_keyboard(home, model, page):
    model.script(call("write_file", path="note.txt", content=MARKUP), finish("Written."))
    await page.goto("/agents")
    await page.keyboard.press("/")
    await page.keyboard.type("a\n")
    await page.get_by_role("link", name="a", exact=True).press("Enter")
    await page.get_by_label("A message for the agent").fill("Write it down")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".request")).to_contain_text(MARKUP)
    await page.get_by_label("If you deny it").press("Control+Enter")
    await page.get_by_role("button", name="Approve").press("Enter")
    await expect(page.locator("#result")).to_contain_text("Written.")
    assert (home.path / "work" / "a" / "note.txt").read_text() == MARKUP


async def test_an_update_keeps_focus_text_and_what_is_in_view(home, model, page):
    model.script(call("ask", question="Which colour?"), call("ask", question="Which size?"), finish("Red it is."))
    first = await home.run(thread="x")
    field = page.locator(f"[action='/runs/{first.id}/decide'] textarea")
    await field.fill("Re")
    await page.evaluate("scrollBy(0, document.activeElement.getBoundingClientRect().top - 40)")
    before = await field.bounding_box()
    await home.run(thread="y")
    await expect(page.get_by_text("Which size?").first).to_be_attached()
    assert (await field.bounding_box())["y"] == pytest.approx(before["y"], abs=2)
    await page.keyboard.type("d")
    await page.keyboard.press("Control+Enter")
    await home.ended(first.id)
    assert [line.text for line in await home.journal(first, "answer")] == ["Red"]


async def test_opened_details_stay_open_and_a_cancel_asks_first(home, model, page):
    model.script(call("list_files"), call("ask", question="Go on?"))
    run = await home.run()
    await page.goto(f"/runs/{run.id}")
    await page.locator("summary", has_text="list_files").click()
    await page.get_by_role("button", name="Cancel run").click()  # The question is dismissed.
    await expect(page.locator("h1")).to_contain_text("waiting")
    model.script(finish("Went on."))
    headers = {"authorization": f"Bearer {OWNER_TOKEN}"}
    await page.request.post(f"/api/runs/{run.id}/answer", data={"text": "Yes"}, headers=headers)
    await expect(page.locator("#result")).to_contain_text("Went on.")
    await expect(page.locator("details[open]")).to_contain_text("list_files")


async def test_no_page_is_wider_than_a_phone(home, model, page):
    model.script(finish("y" * 500), call("write_file", path="x" * 200, content="x" * 500))
    await home.run("b")
    run = await home.run(body="z" * 500)
    pages = ["/", "/agents", "/agents/a", "/runs", "/events", "/events/2", "/cost", "/nothing"]
    for address in (*pages, f"/runs/{run.id}", f"/runs/{run.id}/prompts"):
        await page.goto(address)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, address


async def test_the_page_says_when_the_daemon_is_away(home, page):
    await home.stop()
    await expect(page.locator("#offline")).to_be_visible()
    await home.start()
    await expect(page.locator("#offline")).to_be_hidden()


async def test_a_click_does_not_approve_a_request_that_has_just_appeared(home, model, page):
    model.script(call("write_file", path="read.txt", content="a"), call("write_file", path="unread.txt", content="b"))
    await home.run(thread="x")
    await page.goto("/")
    clicked = page.evaluate("""() => new Promise((done) => new MutationObserver(() => {
        const buttons = document.querySelectorAll("[value=approve]");
        const click = new MouseEvent("click", { detail: 1, bubbles: true, cancelable: true });
        if (buttons.length === 2) done(buttons[0].dispatchEvent(click));
    }).observe(document.body, { childList: true, subtree: true }))""")
    went_through, _ = await asyncio.gather(clicked, home.run(thread="y"))
    assert went_through is False


@pytest.mark.parametrize("script", [True, False])
@pytest.mark.parametrize("gap", [0.1, 0.6])
async def test_a_double_tap_decides_only_the_request_that_was_read(home, model, page, script, gap):
    model.respond = lambda request: call("write_file", path=f"{len(request.results)}.txt", content="null")
    for thread in "xy":
        await home.run(thread=thread)
    size = {"width": 1100, "height": 900}
    page = await page.context.browser.new_page(viewport=size, base_url=home.url, java_script_enabled=script)
    await page.goto(f"/login?token={OWNER_TOKEN}")
    await expect(page.locator(".request pre").nth(1)).to_have_text('"null"')
    button = await page.get_by_role("button", name="Approve").first.bounding_box()
    for _ in range(2):
        await page.mouse.click(button["x"] + 9, button["y"] + 9)
        await asyncio.sleep(gap)
    await expect(page.get_by_text(re.compile("Approved for a: write_file|Already decided"))).to_be_visible()
    await asyncio.sleep(1.5)
    assert len(await column(home.store, "SELECT run FROM journal WHERE kind = 'answer'")) == 1
    await page.get_by_role("link", name="Overview", exact=True).click()
    await page.get_by_role("button", name="Deny").first.click()
    await expect(page.locator("#flash")).to_contain_text("Denied")
