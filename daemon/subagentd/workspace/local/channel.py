"""The daemon's end of a socket to the launcher."""

import asyncio
import contextlib
import errno
import marshal
import os
import select
import socket
import struct
import tempfile
from collections.abc import Iterator
from typing import IO, Any

_ANSWER_BYTES = 1 << 14


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


def send(channel: socket.socket, request: Any, *descriptors: int, kind: bytes = b".") -> None:
    # In a file, because a message has a size limit.
    with file_holding(marshal.dumps(request)) as file:
        socket.send_fds(channel, [kind], [file.fileno(), *descriptors])


@contextlib.contextmanager
def file_holding(content: bytes) -> Iterator[IO[bytes]]:
    with _nameless_file() as file:
        file.write(content)
        file.seek(0)
        yield file


def has_hung_up(channel: socket.socket) -> bool:
    """Known at once, where the end of the process at the other end takes a while."""
    if (descriptor := channel.fileno()) < 0:
        return True
    events = select.poll()
    events.register(descriptor, select.POLLHUP)
    return bool(events.poll(0))


def receive(channel: socket.socket) -> Any:
    """An answer that has arrived. Raises the launcher's OSError, or ConnectionError for none."""
    return _result(channel.recv(_ANSWER_BYTES))


async def receive_descriptor(channel: socket.socket) -> int:
    return (await receive_descriptors(channel, 1))[0]


async def receive_descriptors(channel: socket.socket, count: int) -> list[int]:
    await readable(channel.fileno())
    message, descriptors, _, _ = socket.recv_fds(channel, _ANSWER_BYTES, count)
    _result(message)
    if len(descriptors) < count:  # The kernel drops those that we have no room for.
        for descriptor in descriptors:
            os.close(descriptor)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


async def receive_with_sender(channel: socket.socket) -> tuple[Any, int]:
    """An answer, and our pid for the process that sent it. The socket needs SO_PASSCRED."""
    await readable(channel.fileno())
    message, extras, _, _ = channel.recvmsg(_ANSWER_BYTES, socket.CMSG_SPACE(12))
    return _result(message), struct.unpack("3i", extras[0][2])[0]


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _result(message: bytes) -> Any:
    if not message:
        raise ConnectionError
    result, error = marshal.loads(message)
    if error is not None:
        raise OSError(*error)
    return result


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # conda's Python is built without it
        return open(os.memfd_create("request"), "w+b")
    return tempfile.TemporaryFile()
