"""`publish`: gives the model a share link to hand to its user."""

from datetime import UTC, datetime, timedelta

from .. import Workspace
from .arguments import object_schema, string
from .sources import meant
from .tool import Tool


def publish_tool(ws: Workspace, *, lifetime: float) -> Tool:
    async def publish(path: str) -> str:
        expiry = datetime.now(UTC) + timedelta(seconds=lifetime)
        url = await ws.assets.share(await meant(ws, path), expires_after=lifetime)
        return f"{url}\n[The link works until {expiry:%Y-%m-%d %H:%M} UTC.]"

    description = (
        "Get a link that anyone can open to download a file as it is now. Later changes to the "
        "file do not reach the link. Pass the link on exactly as it is."
    )
    schema = object_schema({"path": string("The file.")})
    return Tool("publish", description, schema, publish, destructive=False, open_world=True)
