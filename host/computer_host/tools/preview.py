"""`preview`: an address on the host for a server in the sandbox."""

from .arguments import integer, object_schema
from .context import Context
from .tool import Addition

_MOST_PORTS = 32
_PROBE = ": </dev/tcp/127.0.0.1/{0} || : </dev/tcp/::1/{0}"


def preview_tool(context: Context) -> Addition:
    forwards = {}

    async def preview(port: int) -> str:
        backend = context.machines.latest
        if (backend, port) not in forwards:
            forwards[backend, port] = await context.ws.forward(port, backend=backend)
        url = forwards[backend, port].url
        if len(forwards) > _MOST_PORTS:
            await forwards.pop(next(iter(forwards))).close()
        probe = await context.machines.run(_PROBE.format(port), backend, timeout=10)
        idle = f"[Nothing is listening on port {port} yet.]" if probe.exit_code else ""
        return "\n".join(filter(None, [url, idle, context.machines.take_news()]))

    description = (
        "Get an address at which the user's browser reaches a server in the sandbox. "
        "Commands go on using localhost."
    )
    schema = object_schema({"port": integer("The server's port.", minimum=1, maximum=65_535)})
    return Addition(
        "preview", description, schema, preview, needs="exec", destructive=False, open_world=False
    )
