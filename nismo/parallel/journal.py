"""The checkpoint: an SQLite file of every finished piece of work, found again by its content.

Points are known by their coordinates, and a batch of walks by a digest of what it was asked.
Any run that asks for the same work takes it from here, whatever its limits and stopping rule.
"""

import copy
import io
import os
import sqlite3
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from nismo.core import storage
from nismo.core.candidates import Candidates
from nismo.core.errors import InputError, NISMOWarning, StorageError
from nismo.parallel.index import PointIndex

APPLICATION_ID = 0x4E49534D  # "NISM"
FORMAT = 2  # format 1 has the same table, but files work by its place in the run
POINTS, SECTION = "points", "section/"
INTERVAL = 2.0  # seconds between commits


class Journal:
    """With no path it keeps nothing."""

    def __init__(self, path: storage.PathLike | None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"checkpoint must be a file's path, not {path!r}.")
        self.path, self.prefix = path, ""
        self.unsaved: list[tuple[str, int, bytes]] = []
        self.saved_at, self.failing = time.monotonic(), False
        self.n_points = 0  # evaluated points in the file, this leg's included
        self.db = None if path is None else _open(Path(path))
        try:
            self._load()
        except StorageError:
            self.close()
            raise

    def section(self, name: str) -> "Journal":
        """A part of the same file, for the work of another model."""
        part = copy.copy(self)
        part.prefix = f"{SECTION}{name}/"
        part._load()
        return part

    def get(self, name: str) -> Any:
        """A stored value, or None."""
        rows = self._select("SELECT data FROM work WHERE key = ?", f"{self.prefix}value/{name}")
        return storage.read(io.BytesIO(rows[0][0]), str(self.path)) if rows else None

    def put(self, name: str, value: Any) -> None:
        if self.db:
            storage.write(buffer := io.BytesIO(), value)
            self.unsaved.append((f"{self.prefix}value/{name}", 0, buffer.getvalue()))
            self.commit()

    def pieces(self, key: str) -> dict[int, Candidates]:
        """The runs of rows that earlier legs filed under a key, by first row."""
        return self.filed.get(key, {})

    def clear(self) -> None:
        self.unsaved.clear()
        if self.db:
            with self.db:
                self.db.execute("DELETE FROM work")
        self._load()

    def add(self, key: str, start: int, piece: Candidates) -> None:
        if self.db and len(piece):
            if key == POINTS:
                start, self.n_points = self.n_points, self.n_points + len(piece)
            np.save(buffer := io.BytesIO(), piece.table(), allow_pickle=False)
            self.unsaved.append((self.prefix + key, start, buffer.getvalue()))

    def commit(self, when_due: bool = False) -> None:
        """Write what is new in one transaction. On failure keep it for the next try."""
        if not (self.db and self.unsaved) or (
            when_due and time.monotonic() < self.saved_at + INTERVAL
        ):
            return
        try:
            with self.db:
                self.db.executemany("INSERT OR REPLACE INTO work VALUES (?, ?, ?)", self.unsaved)
                self.db.execute(f"PRAGMA user_version = {FORMAT}")
            self.unsaved.clear()
            self.failing = False
        except sqlite3.Error as error:
            if not self.failing:
                message = (
                    f"Could not write the checkpoint {self.path}: {error}. Its earlier contents "
                    "are intact, and the run goes on; free some space and it will catch up."
                )
                warnings.warn(message, NISMOWarning, stacklevel=2)
            self.failing = True
        self.saved_at = time.monotonic()

    def close(self) -> None:
        if self.db:
            try:
                self.commit()
            finally:
                self.db.close()

    def _load(self) -> None:
        """Read what earlier legs of the run have left."""
        self.format = self._select("PRAGMA user_version")[0][0] if self.db else FORMAT
        self.earlier: list[Candidates] = []  # in the order in which they were finished
        self.filed: dict[str, dict[int, Candidates]] = {}
        query = (
            "SELECT substr(key, length(?) + 1) AS name, start, data FROM work WHERE key GLOB ? "
            f"|| '*' AND name NOT GLOB 'value/*' AND name NOT GLOB '{SECTION}*' ORDER BY rowid"
        )
        for key, start, data in self._select(query, self.prefix, self.prefix):
            try:
                self.earlier.append(piece := _candidates(data))
            except (EOFError, TypeError, ValueError) as error:
                raise _unusable(self.path, f"it is damaged ({error})") from error
            self.filed.setdefault(key, {})[start] = piece
        self.points = PointIndex([piece for piece in self.earlier if np.isnan(piece.birth[0])])
        self.n_points = len(self.points)

    def _select(self, query: str, *values: Any) -> list[Any]:
        try:
            return self.db.execute(query, values).fetchall() if self.db else []
        except sqlite3.Error as error:
            raise _unusable(self.path, error) from error


def _candidates(data: bytes) -> Candidates:
    return Candidates.from_table(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False))


def _open(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path, timeout=1)
    except (OSError, sqlite3.Error) as error:
        raise _unusable(path, error) from error
    try:
        # The lock is held until the run ends, so a second run cannot write here too.
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;")
        if path.stat().st_size == 0:
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute("CREATE TABLE work (key TEXT, start INT, data BLOB, UNIQUE (key, start))")
        db.commit()
        # SQLite reads a missing end of the file as zeros.
        pages, size = (db.execute(f"PRAGMA page_{n}").fetchone()[0] for n in ("count", "size"))
        if path.stat().st_size < pages * size:
            raise sqlite3.DatabaseError("it is truncated")
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a NISMO checkpoint")
        if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise sqlite3.DatabaseError("a newer version of NISMO wrote it")
    except sqlite3.Error as error:
        db.close()
        raise _unusable(path, error) from error
    return db


def _unusable(path: Any, error: Exception | str) -> StorageError:
    return StorageError(
        f"Cannot use {path} as a checkpoint: {error}. It was left as it is. Give each run a "
        "path of its own."
    )
