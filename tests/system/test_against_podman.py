"""For layered images, our root is Podman's, in names, bytes, modes, owners and links."""

import random
import tarfile

import pytest

from scripts.test_images import BASE, podman
from tests.system import roots
from tests.system.images import Image, file, folder, hard_link, member, need_podman, symlink, tar

NAMES = ["a", "b", "c", "with space", "-é\n", "\udcff", ".hidden", "l" * 200]
OWNERS = [0, 0, 1, 1000, 65534, 3_000_000]


class Layers:
    """Makes layers at random, and keeps track of the root, so that each can be applied.

    With `reaches_down`, a layer also relies on those below it: it leaves parents out, and goes
    through their symlinks and links to their files. Podman's overlay driver unpacks each layer
    alone, so only its vfs driver takes these.
    """

    def __init__(self, seed, reaches_down):
        self.random, self.reaches_down = random.Random(seed), reaches_down
        self.root = {}  # By path: "folder", "file", or for a symlink, the folder that it names.

    def layer(self):
        self.members, self.own = [], set()
        for _ in range(self.random.randint(4, 25)):
            self.add()
        return tar(
            *self.members, format=self.random.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
        )

    def add(self):
        choice = self.random.choice
        folders = [(), *(path for path, kind in self.root.items() if kind == "folder")]
        parent = spelled = choice(folders)
        path = (*parent, choice(NAMES))
        if path in self.own or any(each[: len(path)] == path for each in self.own):
            return
        links = [at for at, to in self.root.items() if to == parent and at[: len(path)] != path]
        if self.reaches_down and links:
            spelled = choice(links)
        for depth in range(1, len(parent) + 1):
            if parent[:depth] not in self.own and not self.reaches_down:
                self.members.append(folder("/".join(parent[:depth]), **self.fields()))
            self.own.add(parent[:depth])
        start = choice(["", "./", "/"]) + "".join(f"{each}/" for each in spelled)
        name, was = start + path[-1], self.root.get(path)
        kind = choice(["file"] * 3 + ["folder"] * 3 + ["symlink", "link", "hide", "opaque", "fifo"])
        if not (kind == was == "folder"):
            self.root = {at: it for at, it in self.root.items() if at[: len(path)] != path}
        self.own.add(path)
        twins = [at for at, it in self.root.items() if it == "file"]
        twins = [each for each in twins if self.reaches_down or each in self.own]
        if kind == "hide":
            self.members.append(file(f"{start}.wh.{path[-1]}"))
        elif kind == "fifo":
            self.members.append(member(name, tarfile.FIFOTYPE))
        elif kind == "symlink":
            self.root[path] = target = choice(folders)
            above = choice(["/", "../" * len(parent) or "./"])
            self.members.append(symlink(name, above + "/".join(target), owner=choice(OWNERS)))
        elif kind == "link" and twins:
            self.root[path] = "file"
            self.members.append(hard_link(name, "/".join(choice(twins)), **self.fields()))
        elif kind in ("folder", "opaque"):
            self.root[path] = "folder"
            self.members.append(folder(name, **self.fields()))
            if kind == "opaque":
                inside = [file(f"{name}/.wh..wh..opq"), file(f"{name}/kept", "kept")]
                self.members += self.random.sample(inside, 2)
        else:
            self.root[path] = "file"
            data = self.random.randbytes(choice([0, 1, 511, 512, 5000, 70_000]))
            self.members.append(file(name, data, **self.fields()))

    def fields(self):
        choice = self.random.choice
        modes = [0o644, 0o755, 0o4755, 0o2750, 0o1777, 0o400, 0]
        return {"mode": choice(modes), "owner": choice(OWNERS), "group": choice(OWNERS)}


@pytest.fixture(params=["overlay", "vfs"])
def storage(request):
    need_podman()
    with roots.own_storage(request.param) as options:
        yield options


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 80), marks=pytest.mark.long)])
@pytest.mark.timeout(600)
async def test_random_layers(files, tmp_path, storage, seeds):
    """Each image replaces the one before it, which tests replacing too."""
    compared = 0
    for seed in seeds:
        maker = Layers(seed, reaches_down="--storage-driver=vfs" in storage)
        layers = [maker.layer() for _ in range(maker.random.randint(2, 5))]
        image = Image(*layers, packing=["gzip", "zstd", ""][seed % 3])
        layout = image.layout(tmp_path / f"image-{seed}")
        await files.install_system(layout)
        pulled = podman(*storage, "pull", "-q", f"oci:{layout}", check=False)
        # Podman sets folders' times last, and fails if a link that led to one has gone by then.
        if "chtimes" not in pulled.stderr:
            assert pulled.returncode == 0, pulled.stderr
            assert await roots.ours(files) == roots.podmans(pulled.stdout.strip(), *storage), seed
            compared += 1
    assert compared > 0.9 * len(seeds)


@pytest.mark.long
async def test_debian_as_podman_saves_it(files, tmp_path, debian_tar):
    podman("save", "-o", tmp_path / "saved.tar", BASE)
    await files.install_system(tmp_path / "saved.tar")
    assert await roots.ours(files) == roots.podmans(BASE)
