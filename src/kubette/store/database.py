"""The SQLite file in a data directory: its format, its lock and its blocking calls.

A directory that should hold a cluster must never be taken for a new one. Two small files beside the database guard
against that: `lock` notes the last committed revision, and `restoring` exists while a restore has not finished.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kubette.api.errors import InputError
from kubette.api.objects import Obj

FORMAT_VERSION = 1
APPLICATION_ID = 0x6B756265  # "kube"
FILE_NAME, LOCK_NAME, RESTORING_NAME = "kubette.db", "lock", "restoring"
ROWS_PER_STATEMENT, COLUMNS = 2000, 6
Row = tuple[str, str, str, int, bytes | None]  # collection, namespace, name, revision, data (None deletes)

# A batch is one INSERT into the view. One statement means few waits for the interpreter lock,
# each of which can last 5 ms while the event loop is busy.
_SCHEMA = f"""
PRAGMA synchronous = OFF;
BEGIN;
CREATE TABLE objects (
    collection TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
    revision INTEGER NOT NULL, data BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (collection, namespace, name));
CREATE TABLE head (revision INTEGER NOT NULL);
INSERT INTO head VALUES (1);
CREATE VIEW changes AS SELECT * FROM objects;
CREATE TRIGGER apply_change INSTEAD OF INSERT ON changes BEGIN
    DELETE FROM objects WHERE (collection, namespace, name) = (NEW.collection, NEW.namespace, NEW.name);
    INSERT INTO objects
        SELECT NEW.collection, NEW.namespace, NEW.name, NEW.revision, NEW.data, NEW.checksum
        WHERE NEW.data IS NOT NULL;
    UPDATE head SET revision = NEW.revision;
END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
PRAGMA journal_mode = WAL;
"""


class Database:
    """Holds the directory's lock until it is closed. Raises `InputError`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder.absolute() / FILE_NAME
        self._log = self.path.with_name(f"{FILE_NAME}-wal")
        self._restoring = self.path.with_name(RESTORING_NAME)
        self._lock = _lock(folder)
        self._connection: sqlite3.Connection | None = None
        self._opened: dict[Path, os.stat_result] = {}

    def open(self, *, for_restore: bool = False) -> tuple[list[tuple[str, Obj]], int]:
        """Every object with its collection, and the last revision. The file is only read until it has proved whole."""
        try:
            is_new = not self.path.exists()
            if is_new:
                self._check_never_used(for_restore=for_restore)
            objects, revision = ([], 1) if is_new else self._read()
            self._check_restore(is_empty=not objects, for_restore=for_restore)
            if is_new:
                self._create()
            self._connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            for pragma in ("locking_mode = EXCLUSIVE", "synchronous = FULL", "temp_store = MEMORY"):
                self._connection.execute(f"PRAGMA {pragma}")
            self._connection.execute("SELECT revision FROM head").fetchall()  # opens the log
            self._opened = {path: path.stat() for path in (self.path, self._log) if path.exists()}
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot open {self.path}: {getattr(error, 'strerror', None) or error}") from None
        return objects, revision

    def write(self, rows: Sequence[Row]) -> None:
        """All or none, and on disk when it returns."""
        if (connection := self._connection) is None:
            raise sqlite3.ProgrammingError("the database is closed")
        checked = [(*row, _checksum(row[3], row[4] or b"")) for row in rows]
        if len(rows) <= min(ROWS_PER_STATEMENT, connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // COLUMNS):
            connection.execute(_insert(len(rows)), [value for row in checked for value in row])
            return
        with connection:
            connection.execute("BEGIN")
            connection.executemany(_insert(1), checked)

    def check_in_place(self) -> None:
        """Raises `OSError` if the files were removed or replaced. SQLite would go on writing to the old ones."""
        for path, opened in self._opened.items():
            if not os.path.samestat(path.stat(), opened):
                raise OSError(f"{path} was replaced")

    def finish_restore(self) -> None:
        self._restoring.unlink(missing_ok=True)

    def note_revision(self, revision: int) -> None:
        """Write a committed revision to the lock file, since SQLite silently drops the rest of a damaged log.

        The note needs no fsync: after a power cut it can only be too low.
        """
        with contextlib.suppress(OSError):
            os.pwrite(self._lock, b"%20d\n" % revision, 0)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        os.close(self._lock)

    def _check_never_used(self, *, for_restore: bool) -> None:
        if self._log.exists():
            advice = "put it back, or empty the folder and restore a backup"
            raise InputError(f"{self.path} is missing, but {self._log.name} is there: {advice}")
        if not for_restore and (noted := self._noted_revision()) > 1:
            advice = f"put it back, restore a backup, or delete {self.path.with_name(LOCK_NAME)} to start a new cluster"
            raise InputError(f"{self.path} is missing, but revision {noted} was committed to it: {advice}")

    def _check_restore(self, *, is_empty: bool, for_restore: bool) -> None:
        """A restore is one transaction, so a database that holds anything holds all of it."""
        if not is_empty:
            self.finish_restore()
        elif for_restore:
            self._restoring.touch()
            flush(self.path.parent)
        elif self._restoring.exists():
            advice = f"run it again, or delete {self._restoring} to start a new cluster"
            raise InputError(f"a restore into {self.path.parent} has not finished: {advice}")

    def _create(self) -> None:
        """Whole or not at all, so that an empty file can only be a damaged one."""
        self.note_revision(1)
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)  # it will hold Secrets and the cluster's keys
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
        flush(draft)
        draft.rename(self.path)
        flush(self.path.parent)

    def _read(self) -> tuple[list[tuple[str, Obj]], int]:
        if not self.path.stat().st_size:  # SQLite would take it for a new one, and delete its log
            raise self._damaged("it is empty")
        try:
            with contextlib.closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as reader:
                self._check_header(reader)
                if (verdict := reader.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                    raise ValueError(verdict.splitlines()[-1])
                if not all(sql in _SCHEMA for (sql,) in reader.execute("SELECT sql FROM sqlite_master WHERE sql > ''")):
                    raise ValueError("its schema has changed")
                (revision,) = reader.execute("SELECT revision FROM head").fetchone()
                self._check_nothing_lost(revision)
                return list(_objects(reader, revision)), revision
        except (sqlite3.DatabaseError, ValueError, TypeError, KeyError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_FULL")):
                raise
            raise self._damaged(error) from None

    def _check_header(self, reader: sqlite3.Connection) -> None:
        if reader.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise InputError(f"{self.path} is not a kubette database")
        if (version := reader.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this kubette reads up to {FORMAT_VERSION}: "
                "upgrade kubette to open it"
            )

    def _check_nothing_lost(self, revision: int) -> None:
        if revision < (noted := self._noted_revision()):
            refusal = self._damaged(f"it ends at revision {revision}, but {noted} was committed")
            raise InputError(f"{refusal}, or delete {self.path.with_name(LOCK_NAME)} to go on without those writes")

    def _noted_revision(self) -> int:
        noted = os.pread(self._lock, 21, 0).strip()
        return int(noted) if noted.isdigit() else 1

    def _damaged(self, why: object) -> InputError:
        return InputError(f"{self.path} is damaged and was left untouched ({why}): restore it from a backup")


def _objects(reader: sqlite3.Connection, head: int) -> Iterator[tuple[str, Obj]]:
    for collection, name, revision, data, checksum in reader.execute(
        "SELECT collection, name, revision, data, checksum FROM objects"
    ):
        if checksum != _checksum(revision, data) or revision > head:
            raise ValueError(f"{collection} {name} fails its checksum")
        obj = msgspec.json.decode(data)
        obj["metadata"]["resourceVersion"] = str(revision)
        yield collection, obj


def _checksum(revision: int, data: bytes) -> int:
    return zlib.crc32(data, revision & 0xFFFFFFFF)


@functools.lru_cache(maxsize=128)
def _insert(rows: int) -> str:
    return "INSERT INTO changes VALUES " + ",".join(["(?,?,?,?,?,?)"] * rows)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lock(folder: Path) -> int:
    try:
        new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for each in new_folders:
            flush(each.parent)
        descriptor = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot use {folder} as a data directory: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"the data directory {folder} is locked: another kubette is using it") from None
    return descriptor
