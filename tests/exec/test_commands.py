"""What a command is given, and what comes back."""

import asyncio
import hashlib
import io
import random
import tarfile

import pytest

from computer_host import BackendError
from tests import internals
from tests.support import run


async def test_a_cwd_never_listed_and_programs_that_live_on_the_mount(ws):
    await ws.fs.write_bytes("a/b c/tool", b"#!/bin/sh\necho $0 in $(pwd)\n", mode=0o755)
    await ws.fs.write_bytes("bin/plain", b"echo no first line $1\n", mode=0o755)
    assert await run(ws, "pwd", cwd="a/b c") == "/workspace/a/b c\n"
    assert await run(ws, ["./tool"], cwd="/workspace/a/b c") == "./tool in /workspace/a/b c\n"
    assert await run(ws, ["plain", "x"], env={"PATH": "/workspace/bin"}) == "no first line x\n"
    await run(ws, "cp /bin/echo bin/native")
    assert await run(ws, ["bin/native", "hi"]) == "hi\n"
    assert await run(ws, "pwd", cwd="/tmp") == "/tmp\n"


async def test_a_bad_cwd_is_a_file_error_and_a_bad_program_is_a_result(ws):
    await ws.fs.write_text("f", "not a program")
    await ws.fs.symlink("loop", "loop")
    for cwd, error in [("none", FileNotFoundError), ("f", NotADirectoryError), ("loop", OSError)]:
        with pytest.raises(error) as caught:
            await ws.exec("touch /workspace/ran", cwd=cwd)
        assert caught.value.filename == cwd
    assert not await ws.fs.exists("ran")
    for program, code in [("no-such-program", 127), ("./none", 127), ("./f", 126), ("/usr", 126)]:
        result = await ws.exec([program])
        assert (result.status, result.exit_code) == ("completed", code)
        assert result.stderr.startswith(f"{program}: ")


async def test_exit_statuses(ws):
    for script, status, code in [
        ("exit 0", "completed", 0),
        ("exit 255", "completed", 255),
        ("exit 137", "completed", 137),
        ("kill -9 $$", "killed", 137),
        ("kill -TERM 0", "killed", 143),
        ("ulimit -c 0; kill -SEGV $$", "killed", 139),
        ("set -o pipefail; yes | head -1", "completed", 141),
        ("exec <&- >&- 2>&-; sleep .1; exit 5", "completed", 5),
        ("if", "completed", 2),
    ]:
        result = await ws.exec(script)
        assert (script, result.status, result.exit_code) == (script, status, code)


async def test_arguments_and_variables_arrive_as_they_are(ws):
    odd = "a b\n'\"$(x)\\*é\udcff"
    raw = odd.encode(errors="surrogateescape")
    assert (await ws.exec(["printf", "%s|", odd, ""])).stdout_bytes == raw + b"||"
    assert (await ws.exec('printf %s "$V"', env={"V": odd})).stdout_bytes == raw
    assert await run(ws, "echo ${V-unset}") == "unset\n"
    assert await run(ws, "[[ -n $BASH_VERSION ]] && echo $PATH", env={"PATH": "/no"}) == "/no\n"


async def test_a_script_longer_than_the_kernel_takes_in_one_argument(ws):
    text = '€ $HOME `x` "q" \\ \x01\n' * 60_000
    assert await run(ws, f"cat >f <<'END'\n{text}END\necho $# $0") == "0 bash\n"
    assert await ws.fs.read_text("f") == text
    with pytest.raises(BackendError, match="stdin"):
        await ws.exec("#" * (3 << 20))


@pytest.mark.in_process
async def test_no_setting_of_the_daemon_shows(ws):
    result = await ws.exec("env; cat /proc/*/environ /proc/*/cmdline")
    secret = internals.daemon_secret(ws)
    assert "HOME=" in result.stdout
    assert not any(word in result.stdout for word in (secret, "SECRET", "\nPORT=", "FUSE_MOUNT"))


async def test_input_ends_unless_it_is_given(ws):
    assert await run(ws, "cat") == ""
    assert await run(ws, "cat", stdin="é\r\n") == "é\r\n"
    assert await run(ws, "cat /dev/stdin >/dev/stdout", stdin="x") == "x"


async def test_large_input_whether_or_not_it_is_read(ws):
    data = random.Random(0).randbytes(9 << 20)
    assert (await ws.exec("cat", stdin=data)).stdout_bytes == data
    assert (await run(ws, "sleep .1; sha1sum", stdin=data))[:40] == hashlib.sha1(data).hexdigest()
    assert await run(ws, "head -c 3 | wc -c", stdin=data) == "3\n"
    assert await run(ws, "exec <&-; sleep .1", stdin=data) == ""
    assert await run(ws, "sleep 300 <&0 &", stdin=data) == ""


async def test_a_conversation_and_input_that_is_left_open(ws):
    process = await ws.spawn('while read line && test "$line" != bye; do echo "<$line>"; done')
    replies = process.events()
    for word in ("one", "two"):
        await process.write(f"{word}\n")
        assert (await anext(replies)).data == f"<{word}>\n".encode()
    await process.write("bye\n")
    assert (await process.wait()).exit_code == 0
    await process.write(b"x" * (5 << 20))  # Nobody will read it, and that holds nobody up.

    process = await ws.spawn("wc -c")
    await process.write("abc")
    await process.close_stdin()
    with pytest.raises(ValueError, match="closed"):
        await process.write("more")
    assert (await process.wait()).stdout == "3\n"


@pytest.mark.parametrize("text", ["", "no newline", "line\n"])
async def test_input_ends_on_a_terminal_too(ws, text):
    process = await ws.spawn("cat >f", pty=True, stdin=text, timeout=30)
    assert (await process.wait()).status == "completed"
    assert await ws.fs.read_text("f") == text


async def test_a_tree_from_elsewhere_belongs_to_the_commands(ws):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("theirs/file")
        member.uid, member.gid, member.size = 4321, 4321, 3
        tar.addfile(member, io.BytesIO(b"hi\n"))
    await ws.fs.write_bytes("in.tar", archive.getvalue())
    git = "git -c user.name=n -c user.email=e@example.com"
    await run(
        ws, f"mkdir made; cd made; echo x >f; git init -qb main; git add f; {git} commit -m m"
    )
    await ws.fs.copy("made", "repo")
    result = await ws.exec(
        "set -e; tar xf in.tar; cp -a theirs copy; "
        "cp -a repo repo2; cd repo; echo y >>f; git status --short; cat ../copy/file"
    )
    assert (result.exit_code, result.stdout, result.stderr) == (0, " M f\nhi\n", "")


async def test_many_commands_at_once_keep_their_own_results(ws):
    results = await asyncio.gather(
        *(ws.exec(f"cat | tee f{n}; echo e{n} >&2; exit {n}", stdin=f"in{n}") for n in range(80))
    )
    for n, result in enumerate(results):
        assert (result.exit_code, result.stdout, result.stderr) == (n, f"in{n}", f"e{n}\n")
        assert await ws.fs.read_text(f"f{n}") == f"in{n}"
