"""Makes steps of any size, with no sandbox."""

import io
import tarfile

from PIL import Image


def png(width):
    Image.new("RGB", (width, 10)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


async def write_step(ws, files):
    """Write texts or bytes by path as one step, and return its revision."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(path)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    await ws.fs.upload_tar(archive)
    return await ws.revision()
