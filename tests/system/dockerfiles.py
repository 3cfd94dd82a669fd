"""Writes Dockerfiles, and builds them here and with Podman."""

import textwrap

from scripts.test_images import podman
from tests.system import roots


def write(context, text, **files):
    for name, data in files.items():
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).write_bytes(data.encode() if isinstance(data, str) else data)
    (context / "Dockerfile").write_text(textwrap.dedent(text))
    return context / "Dockerfile"


async def ran(ws, dockerfile, **options):
    """The lines of the instructions that were not reused."""
    seen = []
    await ws.build_system(dockerfile, progress=seen.append, **options)
    return [int(it.subject.split()[0].split(":")[1]) for it in seen if it.kind == "run"]


def built_by_podman(context, storage, *options):
    command = (
        "build",
        "-q",
        "--layers=false",
        "--format=docker",
        "--tls-verify=false",
        "--network=host",
    )
    image = podman(*storage, *command, *options, context).stdout.split()[-1]
    env = podman(*storage, "inspect", "--format={{range .Config.Env}}{{.}}\n{{end}}", image).stdout
    return roots.podmans(image, *storage), dict(it.split("=", 1) for it in env.splitlines() if it)
