"""Name a dish, and get a link to a PDF recipe card. docs/tutorial.md explains this file."""

import os
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from pydantic import BaseModel

from computer_host import ComputerError, Workspace, backends
from computer_host.agent import ChatModel, run_task
from computer_host.assets import LocalAssets
from computer_host.tools import FetchPolicy, create_tools

INSTRUCTIONS = """\
You make a one-page recipe card for the dish that the user names.
1. Use fetch_url on {site}/sitemap.xml to find the closest recipe. Its `find` option searches.
2. Fetch that page with find="ld+json". Take the recipe from its JSON-LD, and invent nothing.
3. Write card.md: a YAML header with `title`, `subtitle` (servings and time), `papersize: a5` and
   `margin: {{x: 15mm, y: 15mm}}`, then Ingredients as a list, Method as a numbered list, and the
   page's URL as the source.
4. Run `pandoc card.md -o card.pdf --pdf-engine=typst`. If it fails, fix card.md and run it again.
5. Answer with one sentence about the dish. If the site has no such recipe, say so and make no card.
"""


class Order(BaseModel):
    prompt: str = ""


async def make_card(ws: Workspace, model: ChatModel, site: str, dish: str) -> dict[str, str]:
    tools = create_tools(ws, publish=False, fetch=FetchPolicy([site], redirects=3))
    instructions = INSTRUCTIONS.format(site=site.rstrip("/"))
    events = [e async for e in run_task(ws, model, dish, tools=tools, instructions=instructions)]
    summary = events[-1].text
    if not await ws.fs.exists("card.pdf"):
        raise HTTPException(422, f"No card was made. {summary}")
    url = await ws.assets.share("card.pdf", expires_after=timedelta(days=1), prefix="cards")
    return {"summary": summary, "url": url}


def create_app(
    model: ChatModel, site: str, new_backend: Callable[[], backends.Backend], shares: LocalAssets
) -> FastAPI:
    app = FastAPI(title="Recipe cards")
    # There is no login, so a web page must not get here under a name of its own.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.mount("/shares", shares.app)

    @app.post("/prompt")
    async def prompt(order: Order | None = None) -> dict[str, str]:
        if not order or not order.prompt.strip():
            raise HTTPException(400, 'Name a dish, as in {"prompt": "chili con carne"}.')
        try:
            with tempfile.TemporaryDirectory(prefix="recipe-") as scratch:
                ws = Workspace(f"{scratch}/card.db", backends=[new_backend()], assets=shares)
                async with ws:
                    await ws.ready()
                    return await make_card(ws, model, site, order.prompt)
        except ComputerError as error:
            raise HTTPException(502, str(error)) from error

    return app


def main() -> None:
    try:
        model = ChatModel.from_env()
    except ComputerError as error:
        sys.exit(str(error))
    site = os.environ.get("RECIPE_SITE", "")
    if not site.startswith(("http://", "https://")):
        sys.exit("Set RECIPE_SITE to the https:// address of a recipe site that has a sitemap.")
    image = os.environ.get("RECIPE_IMAGE", "recipe-card")
    port = int(os.environ.get("PORT", 8000))
    shares = LocalAssets("recipe-shares", base_url=f"http://127.0.0.1:{port}/shares")
    app = create_app(model, site, lambda: backends.ContainerBackend(image), shares)
    uvicorn.run(app, port=port)


if __name__ == "__main__":
    main()
