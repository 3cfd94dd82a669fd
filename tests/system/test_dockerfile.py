"""Building from a Dockerfile. Podman is the oracle, wherever it has the feature."""

import asyncio
import os

import pytest

from computer_host import SystemImageError, Workspace
from tests.system import roots
from tests.system.dockerfiles import built_by_podman, ran, write
from tests.system.images import (
    PACKERS,
    Image,
    file,
    folder,
    hard_link,
    need_podman,
    symlink,
    tar,
)

BASE = Image(
    tar(
        folder("etc"),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
        file("etc/group", "root:x:0:\napp:x:1000:\nstaff:x:50:\n"),
        folder("usr"),
        folder("usr/bin"),
        symlink("bin", "usr/bin"),
        file("usr/bin/one", "program", mode=0o4755, owner=7, group=8),
        hard_link("usr/bin/two", "usr/bin/one", mode=0o4755, owner=7, group=8),
    ),
    Env=["PATH=/bin", "FROM_BASE=base"],
)


@pytest.fixture(scope="module")
def base(registry):
    return registry.push("base:1", BASE)


async def test_all_but_run_against_podman(files, context, base):
    need_podman()
    packed = tar(folder("in", owner=3), file("in/x", "x", owner=4), symlink("in/y", "x"))
    names = "a.txt b.txt .env src/m.c src/deep/n.c src/deep/n.o logs/1 logs/keep only/skip.o"
    names += " workspace/w"
    dockerfile = write(
        context,
        rf"""
        # A comment, and then arguments ahead of any stage.
        ARG IMAGE={base}
        ARG OUTER=outer UNSEEN=unseen
        FROM $IMAGE AS first
        COPY --chown=app:staff --chmod=640 a.txt /made/
        COPY --chown=5 src /made/src
        FROM scratch AS second
        COPY b.txt /
        FROM first
        ARG OUTER
        ARG GIVEN=default EMPTY=
        ENV A=1 B="two words" C=it\'s\ so \
            # A comment inside.
            D='$A' E=$A
        ENV OLD style,  with "quotes"
        env F="${{A}}${{NONE:-x}}${{A:+y}}${{EMPTY:-z}}" G=$OUTER-$UNSEEN-$GIVEN-$FROM_BASE
        ENV PATH=/opt/bin:$PATH
        WORKDIR /app
        WORKDIR sub/../$GIVEN
        COPY . all/
        COPY *.txt none* globbed/
        COPY ["with space", "renamed file"]
        COPY src/ /bin
        COPY a.txt /etc
        COPY link followed
        COPY workspace/w ./
        COPY --from=first /made /again
        COPY --from=1 /b.txt ../
        COPY --from={base} /usr/bin/ /programs/
        ADD packed.tgz /unpacked
        ADD plain.gz a.txt /added/
        COPY packed.tgz /
        LABEL a=b
        EXPOSE 80
        CMD ["x"]
        USER app
        """,
        **{name: name for name in [*names.split(), "with space"]},
        **{
            ".dockerignore": "# No.\n**/*.o\n/logs\n!logs/keep\n.e?v\n",
            "packed.tgz": PACKERS["gzip"](packed),
            "plain.gz": PACKERS["gzip"](b"no tar"),
        },
    )
    (context / "link").symlink_to("src/m.c")
    (context / "src/m.c").chmod(0o750)
    done = await files.build_system(dockerfile, args={"GIVEN": "given"})
    with roots.own_storage("overlay") as storage:
        root, env = built_by_podman(context, storage, "--build-arg=GIVEN=given")
    assert await roots.ours(files) == root
    assert (done.system.env, done.system.user, done.system.workdir) == (env, "app", "/app/given")


async def test_each_instruction_is_a_step_and_an_unchanged_prefix_is_reused(files, context, base):
    await files.fs.write_text("mine", "work")
    text = f"FROM {base}\nCOPY a /a\nARG V=1\nENV V=$V\nCOPY b /workspace/b\nCOPY b /b\n"
    dockerfile = write(context, text, a="a", b="b")
    assert await ran(files, dockerfile) == [1, 2, 3, 4, 5, 6]
    steps = [each.summary for each in await files.log(limit=6)]
    assert steps[::-1] == [f"Dockerfile:{n} {it}" for n, it in enumerate(text.splitlines(), 1)]
    before = await files.revision()
    os.utime(context / "a", (0, 0))
    assert await ran(files, dockerfile) == []
    assert await files.revision() == before
    (context / "b").write_text("new")
    assert await ran(files, dockerfile) == [5, 6]
    assert await files.root.read_text("/b") == "new"
    assert await files.fs.listdir() == ["mine"]
    await files.undo()
    assert not await files.root.exists("/b") and (await files.system()).env["V"] == "1"
    assert await ran(files, dockerfile, args={"V": "2"}) == [4, 5, 6]
    assert await ran(files, dockerfile, cache=False) == [1, 2, 3, 4, 5, 6]
    async with await files.branch("trial", at=0) as trial:
        assert await ran(trial, dockerfile) == []
        assert await roots.ours(trial) != {} and await trial.root.read_text("/b") == "new"
    await files.delete_branch("system-build", purge=True)
    assert await files.root.read_text("/a") == "a"
    assert await ran(files, dockerfile) == [1, 2, 3, 4, 5, 6]


async def test_stages_that_are_not_needed_are_not_built(files, context):
    text = "FROM scratch AS a\nCOPY a /\nFROM scratch AS b\nCOPY gone /\nFROM a\nENV X=1\n"
    dockerfile = write(context, text, a="a")
    assert await ran(files, dockerfile, target="A") == [1, 2]
    assert await ran(files, dockerfile) == [6]
    with pytest.raises(SystemImageError, match="no stage 'c'; it has a, b"):
        await files.build_system(dockerfile, target="c")


async def test_builds_at_once_take_turns(files, context):
    async def build(name):
        dockerfile = write(context / name, "FROM scratch\nCOPY x /\nCOPY x /y\n", x=name)
        async with await files.branch(name) as branch:
            await branch.build_system(dockerfile)
            return await branch.root.read_text("/x") + await branch.root.read_text("/y")

    assert await asyncio.gather(build("a"), build("b")) == ["aa", "bb"]


async def test_what_podman_lacks(files, context):
    text = """\
        FROM scratch
        ARG V=a.b.c
        ENV A=${V%.*} B=${V%%.*} C=${V#*.} D=${V##*.} E=${V/./-} F=${V//./} G=${NONE-x}
        COPY <<one <<-"two" /notes/
        "$V" \\$V \\n
        # No comment.
        one
        \t$V
        \ttwo
        USER 7:8
        WORKDIR /workspace/made
        COPY --link <<EOF file
        EOF
        ENTRYPOINT x $V
        """
    done = await files.build_system(write(context, text))
    values = [done.system.env[name] for name in "ABCDEFG"]
    assert values == ["a.b", "a", "b.c", "c", "a-b.c", "abc", "x"]
    assert done.system.entrypoint == ("/bin/sh", "-c", "x $V")
    assert await files.root.read_text("/notes/one") == '"a.b.c" $V \\n\n# No comment.\n'
    assert await files.root.read_text("/notes/two") == "$V\n"
    for path in ".", "made", "made/file":
        assert (await files.fs.stat(path)).owner == 7


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_as_windows_saves_it(files, context, encoding):
    text = "# escape=`\r\nFROM scratch\r\nENV A=café `\r\n  B=C:\\x\r\nCOPY . /in\r\n"
    write(context, "", **{".dockerignore": "Dockerfile\r\n.dockerignore\r\n".encode(encoding)})
    (context / "Dockerfile").write_bytes(text.encode(encoding))
    env = (await files.build_system(context / "Dockerfile")).system.env
    assert (env["A"], env["B"], await files.root.listdir("/in")) == ("café", "C:\\x", [])


async def test_copy_reads_nothing_outside_its_context(context, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (context / "out").symlink_to(tmp_path)
    async with Workspace(context / "ws.db", backends=[]) as ws:
        for source in "../secret", "out/secret", f"{tmp_path}/secret":
            with pytest.raises(SystemImageError, match="is not in the context"):
                await ws.build_system(write(context, f"FROM scratch\nCOPY {source} /\n"))
        await ws.build_system(write(context, "FROM scratch\nCOPY . /in\n"))
        assert await ws.root.listdir("/in") == ["Dockerfile", "out"]


REFUSED = {
    "ONBUILD RUN x": "the instruction ONBUILD is not supported",
    "RUM x": "the instruction RUM is not supported",
    "RUN --mount=type=cache,target=/x y": "RUN --mount is not supported",
    "COPY --parents a b": "COPY --parents is not supported",
    "ADD https://example.com/x /": "ADD of a URL is not supported",
    "COPY a": "needs a source and a destination",
    "COPY --chmod=u+x a b": "in octal",
    "COPY --from=9 a b": "there is no stage 9",
    "RUN": "needs an argument",
    "RUN <<EOF\nx": "no line ends the here-document EOF",
    "ENV A": "expected NAME=VALUE",
    'ENV A="b': "never closed",
    "WORKDIR ${A": "is not valid",
    "SHELL bash -c": "a list in JSON",
    "FROM a b": "expected FROM IMAGE",
    "FROM Debian": "lower case",
    "FROM --platform=linux/s390x scratch": "it is for linux/s390x",
}


async def test_what_cannot_be_built_is_refused_before_anything_runs(files, context):
    for text, cause in REFUSED.items():
        with pytest.raises(SystemImageError, match=rf"^Dockerfile:4\b.*{cause}"):
            await files.build_system(write(context, f"FROM scratch\nRUN a \\\n b\n{text}\n"))
    for text, cause in {
        "": "has no FROM",
        "RUN x\nFROM scratch": "only ARG may come before",
        "FROM scratch AS a\nCOPY --from=a x y": "needs itself",
    }.items():
        with pytest.raises(SystemImageError, match=cause):
            await files.build_system(write(context, text))
    assert [each.name for each in await files.branches()] == ["main"]


async def test_a_failed_build_changes_nothing(files, context):
    await files.build_system(write(context, "FROM scratch\nCOPY a /\n", a="a", b="b"))
    before = await files.revision()
    for text, cause in {
        "COPY gone /": "Dockerfile:3 COPY gone /: 'gone' is not in the context",
        "COPY a b /file": "must end in a slash",
        "COPY a /b/c": "Not a directory: /b/c",
        "COPY --chown=nobody a /": "'nobody' is not in its /etc/passwd",
        "USER nobody": "'nobody' is not in its /etc/passwd",
        'ENV A="${B:?say which}"': "B: say which",
    }.items():
        with pytest.raises(SystemImageError, match=cause):
            await files.build_system(write(context, f"FROM scratch\nCOPY b /\n{text}\n"))
    assert await files.revision() == before


def test_the_command_line(computer, context):
    dockerfile = write(context, "FROM scratch\nARG A\nENV B=$A\n")
    arguments = "system", "--dockerfile", dockerfile, "--build-arg", "A=1"
    assert "Dockerfile:3 ENV B=$A\nBuilt " in computer(*arguments).output
    assert "Dockerfile:3 ENV B=$A (reused)\nThe system is already" in computer(*arguments).output
    assert "B=1" in computer("system").output
    assert "only one of" in computer(*arguments, "--remove", code=2).output
    assert "need --dockerfile" in computer("system", "--target=a", code=2).output
