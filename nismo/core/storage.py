"""Immutable records, and the file that holds one: a ZIP of arrays and JSON, with no pickle."""

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, ClassVar, NoReturn

import numpy as np

from nismo.core import migrations
from nismo.core.arrays import Array
from nismo.core.errors import StorageError

FORMAT = 1 + len(migrations.STEPS)
PathLike = str | os.PathLike[str]


class FrozenDict(dict[str, Any]):
    """A read-only dict that, unlike ``MappingProxyType``, can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This mapping is read-only.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()  # the caller's own array stays writeable
        value.setflags(write=False)
    elif isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    elif isinstance(value, list):
        return tuple(map(freeze, value))
    return value


class Record:
    """Base of frozen dataclasses that hold read-only contents and can be saved.

    A file names a record by its ``tag``, so the class may be renamed or moved. Tags and field
    names are part of the format: to change them, add a step to ``migrations.STEPS``.
    """

    _types: ClassVar[dict[str, type]] = {}
    _tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:  # a user's subclass is saved as the record that it extends
            cls._tag, Record._types[tag] = tag, cls

    def __post_init__(self) -> None:
        self.__setstate__(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({key: freeze(value) for key, value in state.items()})


def write(file: IO[bytes], value: Any) -> None:
    arrays: dict[str, Any] = {}
    header = json.dumps({"format": FORMAT, "root": _encode(value, arrays, {})}, allow_nan=False)
    np.savez(file, nismo=np.frombuffer(header.encode(), np.uint8), **arrays)


def read(file: IO[bytes], label: str) -> Any:
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["nismo"].tobytes())
            if header["format"] <= FORMAT:
                return _decode(migrations.upgrade(header["root"], header["format"]), archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise StorageError(f"{label} is truncated, damaged or not a NISMO file: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise StorageError(f"{label} is not a file that NISMO saved: {error}") from error
    raise StorageError(
        f"{label} has format {header['format']}, newer than this version's {FORMAT}. Upgrade NISMO."
    )


def save(value: Record, path: PathLike) -> None:
    """Write a record; an existing file is replaced only by a complete one."""
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                write(file, value)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Could not write {path}: {error}") from error


def load(path: PathLike) -> Any:
    """Read a result or a Morph that its ``save`` method wrote. Loading never runs code."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise StorageError(f"Could not open {path}: {error}") from error
    with file:
        value = read(file, str(path))
    if not isinstance(value, Record):
        raise StorageError(f"{path} is not a file that NISMO saved: it holds no result or Morph.")
    return value


def digest(value: Any) -> str:
    """A fingerprint of anything that can be saved."""
    arrays: dict[str, Any] = {}
    text = repr(_encode(value, arrays)).encode()
    return hashlib.sha256(text + b"".join(a.tobytes() for a in arrays.values())).hexdigest()


def _encode(value: Any, arrays: dict[str, Array], names: dict[int, str] | None = None) -> Any:
    """With ``names``, an array that several records share is kept once."""
    if isinstance(value, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name := name if names is None else names.setdefault(id(value), name)] = value
        return {"array": name}
    if isinstance(value, Record):
        content = {f.name: _encode(getattr(value, f.name), arrays, names) for f in fields(value)}  # type: ignore[arg-type]
        return {"record": value._tag, "fields": content}
    if isinstance(value, Mapping):
        return {"mapping": {key: _encode(item, arrays, names) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays, names) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": repr(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decode(node: Any, arrays: Mapping[str, Array]) -> Any:
    match node:
        case {"array": name}:
            return arrays[name]
        case {"record": name, "fields": content}:
            return Record._types[name](**{k: _decode(v, arrays) for k, v in content.items()})
        case {"mapping": content}:
            return {key: _decode(item, arrays) for key, item in content.items()}
        case {"float": text}:
            return float(text)
        case list():
            return tuple(_decode(item, arrays) for item in node)
    return node
