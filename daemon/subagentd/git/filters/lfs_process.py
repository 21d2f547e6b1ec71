"""The filter that the daemon's git runs for Git LFS: `lfs_process.py STORE [BORROWED_STORE...]`.

git-lfs itself downloads what it lacks, from where a tree's `.lfsconfig` says. This only moves
content between git and a store. It runs without site packages, so it imports none.
"""

import hashlib
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

MAX_POINTER_BYTES = 1024
# Git also cleans a file just to compare it, before anyone has decided that it may be stored.
STORING_VARIABLE = "SUBAGENTD_LFS_STORING"
_MAX_PACKET_BYTES = 65516
_POINTER = re.compile(
    rb"version https?://\S+\r?\n(ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)


class Pointer(NamedTuple):
    oid: str
    size: int

    @classmethod
    def parse(cls, data: bytes) -> "Pointer | None":
        found = _POINTER.fullmatch(data) if len(data) < MAX_POINTER_BYTES else None
        return cls(found[2].decode(), int(found[3])) if found else None

    def text(self) -> bytes:
        version = "version https://git-lfs.github.com/spec/v1"
        return f"{version}\noid sha256:{self.oid}\nsize {self.size}\n".encode()

    def path_in(self, store: str) -> str:
        return f"{store}/objects/{self.oid[:2]}/{self.oid[2:4]}/{self.oid}"

    def find(self, stores: Iterable[str]) -> str | None:
        paths = filter(os.path.isfile, map(self.path_in, stores))
        return next((path for path in paths if os.path.getsize(path) == self.size), None)


def chunks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(_MAX_PACKET_BYTES):
            yield chunk


def add(chunks: Iterable[bytes], store: str | None, expected: Pointer | None = None) -> Pointer:
    """The content's pointer. It is not stored if it is not the expected one."""
    digest, size, file = hashlib.sha256(), 0, None
    with ExitStack() as stack:
        if store:
            os.makedirs(f"{store}/tmp", exist_ok=True)
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=f"{store}/tmp"))
            file = stack.enter_context(open(f"{folder}/object", "wb"))
        for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            if file:
                file.write(chunk)
        pointer = Pointer(digest.hexdigest(), size)
        if store and file and expected in (None, pointer) and not pointer.find([store]):
            file.flush()
            os.fsync(file.fileno())  # a tree is deleted on the strength of this copy
            os.makedirs(os.path.dirname(pointer.path_in(store)), exist_ok=True)
            os.replace(file.name, pointer.path_in(store))
    return pointer


def _packets() -> Iterator[bytes]:
    """Up to the next flush packet, in git's pkt-line format."""
    while length := int(sys.stdin.buffer.read(4) or b"0", 16):
        yield sys.stdin.buffer.read(length - 4)


def _send(packets: Iterable[bytes]) -> None:
    for packet in filter(None, packets):
        sys.stdout.buffer.write(b"%04x%b" % (len(packet) + 4, packet))
    sys.stdout.buffer.write(b"0000")
    sys.stdout.buffer.flush()


def _answer(is_clean: bool, stores: list[str]) -> Iterable[bytes]:
    """Git sends all of a file before it reads the answer."""
    packets, start, size = _packets(), [], 0
    while size < MAX_POINTER_BYTES and (packet := next(packets, None)) is not None:
        start.append(packet)
        size += len(packet)
    pointer = Pointer.parse(b"".join(start))
    if is_clean and size and not pointer:
        store = stores[0] if STORING_VARIABLE in os.environ else None
        return [add(itertools.chain(start, packets), store).text()]
    if not is_clean and pointer and (path := pointer.find(stores)):
        return chunks_of(path)
    return [*start, *packets]


def _serve(stores: list[str]) -> None:
    """The long-running filter protocol of gitattributes(5)."""
    list(_packets())
    _send([b"git-filter-server\n", b"version=2\n"])
    list(_packets())
    _send([b"capability=clean\n", b"capability=smudge\n"])
    while request := list(_packets()):
        content = _answer(b"command=clean\n" in request, stores)
        _send([b"status=success\n"])
        _send(content)
        _send([])


if __name__ == "__main__":
    try:
        _serve(sys.argv[1:])
    except OSError as error:
        sys.exit(f"Git LFS store: {error}")
