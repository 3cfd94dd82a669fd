"""Tiny trees and changes, written as short scripts, for the workspace and for a local folder.

`f=abc` writes the lines a, b and c. `f:=abc` replaces the file, as an editor does. The rest is as
in a shell. A listing has `path=letters`, with a star if executable, `empty/` and `link->target`.
"""

import os
import shutil

from computer_host._files import operations, paths
from computer_host._store.publish import Cause
from computer_protocol import content
from computer_protocol.chunking import compress, hash_of
from computer_protocol.tree import Kind
from tests import internals
from tests.history.trees import tree


def text(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


async def step(ws, script, key=None):
    """Run a script in the workspace, as one revision."""
    supplied = {}

    def work(edit):
        for words in map(str.split, script.split(";")):
            match words:
                case ["mv", source, target]:
                    operations.rename(edit, source, target)
                case ["rm", path]:
                    operations.remove(edit, path, True, False)
                case ["mkdir", path]:
                    operations.mkdir(edit, path, True, False)
                case ["chmod", mode, path]:
                    operations.chmod(edit, path, int(mode, 8))
                case ["ln", "-s", target, path]:
                    operations.symlink(edit, target, path)
                case ["ln", source, path]:
                    found, (_, node) = paths.resolve(edit, path), paths.existing(edit, source)
                    if found.node or node.kind is Kind.DIRECTORY:
                        raise FileExistsError(path)
                    operations.attach(edit, found, node.id)
                case [assignment]:
                    path, letters = assignment.split("=")
                    if path.endswith(":"):
                        operations.remove(edit, path := path[:-1], False, False)
                    chunk = compress(data := text(letters), hash_of(data))
                    supplied[chunk.hash] = chunk
                    operations.write(edit, path, content.pack([(chunk.hash, chunk.size)]), None)

    await internals.store(ws).edit(work, Cause("command", script, key), supplied)
    return await ws.revision()


async def listing(ws):
    items = {path.removeprefix("/workspace/"): item for path, item in (await tree(ws)).items()}
    shown = []
    for path, item in sorted(items.items()):
        if item.kind is Kind.FILE:
            letters = item.data.decode().replace("\n", "")
            shown.append(f"{path}={letters}{'*' if item.mode & 0o100 else ''}")
        elif item.kind is Kind.SYMLINK:
            shown.append(f"{path}->{item.data.decode()}")
        elif path != "/workspace" and not any(each.startswith(f"{path}/") for each in items):
            shown.append(f"{path}/")
    return " ".join(shown)


def random_script(rng):
    def path():
        return "/".join(rng.choices("abc", k=rng.randint(1, 3)))

    letters = "".join(rng.choice([letter, letter, letter.upper()]) for letter in "pqrstu")
    write = f"{path()}={letters}"
    others = [f"{path()}:={letters}", f"rm {path()}", f"mkdir {path()}", f"ln {path()} {path()}"]
    others += [f"chmod 700 {path()}", f"ln -s /x {path()}", *[f"mv {path()} {path()}"] * 4]
    return rng.choice([write, write, *others])


def change(folder, script):
    """Run a script in a local folder."""
    for words in map(str.split, script.split(";")):
        match words:
            case ["mv", source, target]:
                os.rename(folder / source, folder / target)
            case ["rm", path]:
                is_tree = (folder / path).is_dir() and not (folder / path).is_symlink()
                (shutil.rmtree if is_tree else os.unlink)(folder / path)
            case ["mkdir", path]:
                (folder / path).mkdir(parents=True)
            case ["chmod", mode, path]:
                (folder / path).chmod(int(mode, 8))
            case ["ln", "-s", target, path]:
                (folder / path).symlink_to(target)
            case ["ln", source, path]:
                os.link(folder / source, folder / path)
            case [assignment]:
                path, letters = assignment.split("=")
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text(letters))


def local_listing(folder):
    shown = []
    for name, path in sorted((str(each.relative_to(folder)), each) for each in folder.rglob("*")):
        if path.is_symlink():
            shown.append(f"{name}->{os.readlink(path)}")
        elif path.is_file():
            letters = path.read_text().replace("\n", "")
            shown.append(f"{name}={letters}{'*' if path.stat().st_mode & 0o100 else ''}")
        elif not any(path.iterdir()):
            shown.append(f"{name}/")
    return " ".join(shown)
