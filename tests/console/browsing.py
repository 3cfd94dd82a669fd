"""What a user does in the page."""

from playwright.async_api import expect

MARKUP = "<img src=x onerror=window.ran=1>"


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def follow(scope, name):
    await scope.get_by_role("link", name=name, exact=True).click()


async def confirm(page, name):
    await press(page.get_by_role("dialog"), name)
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def downloaded(page, link):
    async with page.expect_download() as download:
        await link.click()
    return (await (await download.value).path()).read_bytes()


async def drop(page, *paths):
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    devtools = await page.context.new_cdp_session(page)
    for kind in "dragEnter", "dragOver", "drop":
        event = {"type": kind, "x": 700, "y": 300, "data": data}
        await devtools.send("Input.dispatchDragEvent", event)


async def paste(page, text):
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.evaluate("text => navigator.clipboard.writeText(text)", text)
    await page.keyboard.press("Control+v")


async def visit(page, place, text):
    """Go to a place in the page that is open, and wait until that shows `text`."""
    await page.evaluate("place => { location.hash = place }", place)
    await expect(page.locator("#detail")).to_contain_text(text)


async def enter_line(page, line):
    """Type a line into the terminal, which may still be opening."""
    await expect(page.locator("#keyboard")).to_be_focused()
    await page.keyboard.insert_text(line)
    await page.keyboard.press("Enter")
