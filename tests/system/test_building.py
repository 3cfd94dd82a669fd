"""A Dockerfile's RUN, in a real sandbox. Podman is the oracle, wherever it has the feature."""

import asyncio

import pytest

from computer_host import SystemImageError, Workspace
from computer_host.backends import SandboxBackend
from tests.system import roots
from tests.system.dockerfiles import built_by_podman, ran, write
from tests.system.registries import Server

pytestmark = pytest.mark.timeout(600)


@pytest.mark.long
async def test_against_podman(ws, context, debian_image):
    dockerfile = write(
        context,
        rf"""
        FROM {debian_image} AS tools
        RUN mkdir -p /made/bin && printf '#!/bin/sh\necho tool\n' >/made/bin/tool \
            # A comment inside.
            && chmod 4755 /made/bin/tool && ln /made/bin/tool /made/bin/twin
        FROM {debian_image}
        COPY --from=tools /made /opt/made
        ARG GIVEN=default SHADOWED=argument UNSET
        ENV SHADOWED=variable PATH=/opt/made/bin:$PATH
        RUN mkdir -m 1777 /out && echo "$GIVEN $SHADOWED ${{UNSET-unset}} $HOME $PATH" >/out/env; \
            (pwd; id; umask; tool; cat; echo $0) >/out/root; echo kept >/tmp/a; echo kept >/run/a
        RUN ["cp", "/tmp/a", "/out/$GIVEN not expanded"]
        RUN groupadd -g 700 crew && useradd -l -m -u 1500 -G crew pat && rm /tmp/a /run/a \
            && rm -r /usr/share/doc && mv /etc/apt /etc/moved && chown -R pat:crew /etc/moved
        RUN sleep 600 & mkdir -p /app/node_modules /workspace/__pycache__ /var/cache/apt/x \
            && touch /app/node_modules/a /workspace/__pycache__/a /var/cache/apt/x/a
        RUN ls /app/node_modules /workspace/__pycache__ /var/cache/apt/x >/out/seen
        USER pat
        WORKDIR /home/pat
        RUN (pwd; id; echo $HOME) >/out/pat; mkdir own; ! touch /etc/theirs
        USER 1234:crew
        RUN (id -u; id -G) >/out/number
        USER root
        ENV HOME=/srv
        SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
        RUN echo $0 $HOME {{a,b}} >/out/shell
        USER pat
        """,
    )
    done = await ws.build_system(dockerfile, args={"GIVEN": "given"})
    with roots.own_storage("overlay") as storage:
        root, env = built_by_podman(context, storage, "--build-arg=GIVEN=given")
    root.pop("/etc/hosts", None)  # Podman leaves its mount point behind.
    for path in filter(lambda path: path.startswith("/workspace"), root):
        root[path][2:4] = 1500, 1500  # It passes to whoever commands run as.
    assert await roots.ours(ws) == root
    assert (done.system.env, done.skipped) == (env, ())
    assert (await ws.exec("tool; id -un; echo $HOME")).stdout == "tool\npat\n/srv\n"


async def test_a_build_that_fails_midway_goes_on_from_there(ws, context, debian_image):
    await ws.fs.write_text("mine", "work")
    before, printed = await ws.revision(), []
    text = f"""\
        FROM {debian_image}
        ARG A=argument
        RUN <<EOF
        test ! -e /workspace/mine || exit 9
        echo $A $(cat /proc/sys/kernel/random/uuid) >/first
        EOF
        RUN cat <<'one' >/one && cat <<-two >/two; touch /half; echo out; echo why >&2; exit CODE
        $A
        one
        \t$A
        \ttwo
        RUN <<EOF
        #!/usr/bin/perl
        open my $file, '>', '/perl'; print $file $ENV{{A}};
        EOF
        """
    failing = write(context, text.replace("touch /half", "touch /failed").replace("CODE", "3"))
    with pytest.raises(SystemImageError, match=r"(?s)^Dockerfile:7 RUN .*exited with 3.*\nwhy"):
        await ws.build_system(failing, on_output=printed.append)
    assert sorted(each.data for each in printed) == [b"out\n", b"why\n"]
    assert (await ws.revision(), await ws.system()) == (before, None)
    async with Workspace(ws.path, branch="system-build", backends=[]) as failed:
        first = await failed.root.read_text("/first")
        assert await failed.root.exists("/failed")

    assert await ran(ws, write(context, text.replace("CODE", "0"))) == [7, 12]
    assert [each.summary.split()[0] for each in await ws.log(limit=2)] == [
        "Dockerfile:12",
        "Dockerfile:7",
    ]
    result = await ws.exec("cat /first /one /two /perl mine; ls -d /half /failed /.docker*")
    assert result.stdout == f"{first}$A\nargument\nargumentwork/half\n"
    assert await ran(ws, context / "Dockerfile") == []
    assert await ran(ws, context / "Dockerfile", args={"A": "other"}) == [3, 7, 12]


@pytest.mark.long
async def test_it_has_the_network_that_commands_have(tmp_path, mount, context, debian_image):
    with Server(lambda _: (200, {}, b"served")) as site:
        get = "exec 3<>/dev/tcp/%s; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3 >/got"
        head = f'FROM {debian_image}\nSHELL ["bash", "-ec"]\nRUN '
        backend = SandboxBackend(mount=mount, network=[f"localhost:{site.server_port}"])
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            await ws.build_system(write(context, head + get % f"localhost/{site.server_port}"))
            assert await ws.root.read_text("/got") == "served"
            with pytest.raises(SystemImageError, match=r"config --allow other\.example\.test"):
                await ws.build_system(write(context, head + get % "other.example.test/80"))
        async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
            with pytest.raises(SystemImageError, match=r"config --allow other\.example\.test"):
                await ws.build_system(write(context, head + get % "other.example.test/80"))
        assert len(site.requests) == 1


@pytest.mark.long
async def test_a_build_that_is_cancelled_leaves_nothing_running(ws, context, debian_image):
    started = asyncio.Event()
    text = f"FROM {debian_image}\nRUN echo; touch /cut; sleep 600"
    build = asyncio.create_task(
        ws.build_system(write(context, text), on_output=lambda _: started.set())
    )
    await started.wait()
    build.cancel()
    await asyncio.wait([build])
    assert await ran(ws, write(context, f"FROM {debian_image}\nRUN test ! -e /cut")) == [2]
    with pytest.raises(SystemImageError, match=r"Dockerfile:2 .*\n.*nowhere"):
        await ws.build_system(write(context, f'FROM {debian_image}\nRUN ["nowhere"]'))
