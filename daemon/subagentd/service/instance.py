"""Being the one daemon: the locks, and the listening socket."""

import fcntl
import logging
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from subagent_protocol.places import Places
from subagentd.store.reserve import DiskReserve
from subagentd.util.path_lock import PathLock, flock_folder, is_at
from subagentd.util.polling import succeeds_within

log = logging.getLogger(__name__)

MAX_SOCKET_PATH = 103
# Not socket.SOMAXCONN, which is 128 in a Python that was built for old systems too.
MAX_WAITING_CLIENTS = 4096
PATIENCE_SECONDS = 1.0


class CannotStart(Exception):
    pass


class AlreadyRunning(CannotStart):
    pass


class Instance:
    def __init__(self, places: Places, inherited: socket.socket | None = None) -> None:
        """Take the locks and listen. Clients can connect at once, and are served after start-up.

        An inherited socket is systemd's, and is never unlinked here.
        """
        self.places = places
        self.path = places.socket
        """Where it listens now."""
        self._bound: os.stat_result | None = None
        self._is_own = False
        self._announced: socket.socket | None = None
        file = os.O_CREAT | os.O_RDWR
        # A child that a killed daemon was just starting has its socket and its flock for a moment.
        # It has no lockf, so that one tells at once whether the daemon itself lives.
        self._socket_lock = PathLock(places.socket.with_suffix(".sock.lock"), fcntl.lockf, file)
        # Unlike a lock file, the folder cannot be removed from under the store.
        self._folder_lock = PathLock(places.state, flock_folder, os.O_RDONLY)
        self._store_lock = PathLock(places.store_lock, fcntl.flock, file)
        with ExitStack() as self._held:
            for lock in (self._socket_lock, self._folder_lock, self._store_lock):
                self._held.callback(lock.release)
            try:
                self._claim(inherited)
            except OSError as error:
                where = error.filename or places.socket
                raise CannotStart(f"{where} cannot be used: {error.strerror}.") from error
            self._held = self._held.pop_all()

    def release(self) -> None:
        self._held.close()

    def restore(self) -> None:
        """Blocks. Make again what was removed, and move if the socket's place has been taken."""
        if not self._folder_lock.is_held:
            return  # the store itself has gone, and what is there now is another daemon's
        if not self._store_lock.is_held:
            self._announced = None
        if not _soon(self._store_lock.take):
            raise CannotStart(f"Another process has locked {self.places.store_lock}.")
        try:
            self._listen_again()
        finally:
            if self._announced is not self.listener:
                self._announce()
                log.info(
                    "Its socket or lock file was removed or replaced. It listens on %s.", self.path
                )

    def _listen_again(self) -> None:
        usual = self.places.socket
        with suppress(OSError, CannotStart):
            if _is_hidden_from_sandboxes(self.places):
                # Not its parent: a runtime folder that a logout removed is not ours to make.
                _make_own_folder(usual.parent, parents=False)
                if self._socket_lock.take() and not os.path.lexists(usual):
                    self._listen(usual)
        if not self._is_listening:
            self._listen(self.places.state / "moved.sock")

    @property
    def _is_listening(self) -> bool:
        return is_at(self.path, self._bound)

    def _claim(self, inherited: socket.socket | None) -> None:
        path, state = self.places.socket, self.places.state
        if len(os.fsencode(path)) > MAX_SOCKET_PATH:
            raise CannotStart(
                f"The socket's path is longer than {MAX_SOCKET_PATH} bytes: {path}. "
                "Set SUBAGENTD_HOME or XDG_RUNTIME_DIR to a shorter folder."
            )
        for folder in (path.parent, state):
            _make_own_folder(folder, parents=True)
        state.chmod(0o700)
        DiskReserve(state).make_room()

        if inherited:
            self._adopt(inherited)
        elif not self._socket_lock.take() or not _soon(lambda: not _answers(path)):
            raise AlreadyRunning(f"A daemon is already running on {path}.")
        # Shells that differ in XDG_RUNTIME_DIR name two sockets for one store.
        # Clients hold these locks too, to look.
        if not (_soon(self._folder_lock.take) and _soon(self._store_lock.take)):
            raise self._store_in_use()
        if inherited:
            self.listener = inherited
            with suppress(FileNotFoundError):
                self._bound = path.stat()
        else:
            self._listen(path)
        self._held.callback(self._stop_listening)
        self._announce()
        self.places.stopped_marker.unlink(missing_ok=True)

    def _announce(self) -> None:
        """After binding: clients take a socket that is newer than this file for another's."""
        self.places.store_lock.write_bytes(os.fsencode(self.path))
        self._announced = self.listener

    def _store_in_use(self) -> CannotStart:
        other = usual = str(self.places.socket)
        with suppress(FileNotFoundError):
            other = os.fsdecode(self.places.store_lock.read_bytes()) or usual
        return (AlreadyRunning if other == usual else CannotStart)(
            f"Another daemon, on {other}, is using {self.places.state}. "
            "Stop it first: `subagent daemon stop`."
        )

    def _adopt(self, inherited: socket.socket) -> None:
        path, given = self.places.socket, os.fsdecode(inherited.getsockname())
        if "\0" in given or os.path.realpath(given) != os.path.realpath(path):
            raise CannotStart(
                f"systemd listens on {given!r}, but clients will look for {path}. "
                "Run `subagent daemon install` again."
            )
        if not _soon(self._socket_lock.take):
            raise self._store_in_use()

    def _listen(self, path: Path) -> None:
        if os.path.lexists(path) and not path.is_socket():
            raise CannotStart(f"{path} is not a socket. Move it away.")
        path.unlink(missing_ok=True)
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(os.fspath(path))
            path.chmod(0o600)  # no one can connect before it listens
            listener.listen(MAX_WAITING_CLIENTS)
            bound = path.stat()
            on_failure.pop_all()
        if path != self.path:
            self._unlink_own()
        self.listener, self.path, self._bound, self._is_own = listener, path, bound, True

    def _unlink_own(self) -> None:
        """Starting the socket unit replaces the file under a daemon that is running."""
        if self._is_own and self._is_listening:
            self.path.unlink(missing_ok=True)

    def _stop_listening(self) -> None:
        self._unlink_own()
        if self._is_own:
            self.listener.close()


def _make_own_folder(folder: Path, *, parents: bool) -> None:
    folder.mkdir(mode=0o700, parents=parents, exist_ok=True)
    if folder.stat().st_uid != os.geteuid():
        raise CannotStart(f"{folder} belongs to another user. Choose one of your own.")


def _is_hidden_from_sandboxes(places: Places) -> bool:
    """Elsewhere, a sandbox that is already open may have covered only the old socket."""
    hidden = (places.config, places.state, Path("/run"), Path("/tmp"))
    return any(map(places.socket.is_relative_to, hidden))


def _soon(succeeds: Callable[[], bool]) -> bool:
    return succeeds_within(PATIENCE_SECONDS, succeeds)


def _answers(path: Path) -> bool:
    """A live socket is never replaced, even if its lock file was cleaned away."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(os.fspath(path)) == 0
