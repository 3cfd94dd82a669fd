"""Lists a local directory, with a digest that changes whenever one of its files does.

Run as a program, it does so for each directory that it is given: see listers.py. So it imports
nothing of ours, and little else.
"""

import marshal
import os
import sys
from hashlib import blake2b
from operator import attrgetter

_FACTS = attrgetter("st_ctime_ns", "st_ino", "st_size", "st_mtime_ns")
_PLAIN = 2  # The last of marshal's formats in which equal values give equal bytes.


def list_directory(path: bytes) -> tuple[bytes, dict[str, os.stat_result], list[str]]:
    """The digest, the files and the folders."""
    files, folders = {}, []
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # It spares each file the whole path.
    try:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                    continue
                try:
                    files[entry.name] = entry.stat(follow_symlinks=False)
                except FileNotFoundError:  # It was removed since it was listed.
                    continue
                except OSError as error:
                    error.filename = os.path.join(path, os.fsencode(entry.name))
                    raise
    finally:
        os.close(descriptor)
    names = os.fsencode("/".join([*files, "", *folders]))
    facts = marshal.dumps(list(map(_FACTS, files.values())), _PLAIN)
    return blake2b(facts + names, digest_size=16).digest(), files, folders


def _main() -> None:
    for path in sys.stdin.buffer.read().split(b"\0"):
        try:
            digest, files, folders = list_directory(path)
            answer = b"/".join(
                [digest, b"g" if ".git" in files else b"", *map(os.fsencode, folders)]
            )
        except OSError:
            answer = b""
        sys.stdout.buffer.write(len(answer).to_bytes(4) + answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main()
