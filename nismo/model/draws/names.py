"""Match the names of columns, as libraries and people write them, to those of parameters."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from nismo.core.errors import InputError

Index = tuple[int | str, ...]
ELEMENT = re.compile(r"(.+?)\s*\[([^\[\]]+)\]|(.+?)\.(\d+(?:\.\d+)*)")  # m[1, 2], or Stan's m.1.2


def element_names(stem: str, labels: Iterable[Iterable[Any]]) -> list[str]:
    """``stem[i,j]`` for each element in C order, given each axis's labels; ``stem`` if none."""
    return [f"{stem}[{','.join(map(str, key))}]" if key else stem for key in product(*labels)]


def tidied(name: str) -> str:
    """Without the padding, quotes and comment mark of a file's header."""
    return name.strip().removeprefix("#").strip().strip("\"'") or name


def loosely(name: str) -> str:
    """Without case, or the characters that GetDist and ArviZ do not allow."""
    return _legal(tidied(name)).casefold()


def split_name(name: str) -> tuple[str, Index]:
    """The stem and the indices of ``theta[1,2]``; a scalar's name has no indices."""
    if not (match := ELEMENT.fullmatch(name := tidied(name))):
        return name, ()
    labels = re.split(r"\s*,[\s_]*", match[2].strip()) if match[2] else match[4].split(".")
    return match[1] or match[3], tuple(int(x) if x.isdecimal() else _legal(x) for x in labels)


def places(columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """The column of each name. A variable is matched as strictly as it can be, and as a whole."""
    found: dict[str, list[int]] = {}
    wanted, present = _by_stem(names), _by_stem(columns)
    for form in str, _legal, loosely:
        for stem, theirs in _counterparts(wanted, present, form):
            ours = wanted.pop(stem)
            shift = _shift(set(ours), set(theirs))
            for index, rows in ours.items():
                options = theirs.get(
                    tuple(i + shift if isinstance(i, int) else i for i in index), []
                )
                for name in (names[row] for row in rows):
                    exact = [k for k in options if columns[k] == name]
                    found[name] = exact or options * (len(rows) == 1)
    if missing := [name for name in names if not found.get(name)]:
        raise InputError(
            f"The draws have no column for {some(missing)}; they have {some(columns)}. Give the "
            "parameters the columns' names, or pass a plain array with its columns in the "
            "model's order."
        )
    if twice := [name for name in names if len(found[name]) > 1]:
        raise InputError(f"The draws have more than one column for {some(twice)}.")
    return [found[name][0] for name in names]


def some(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(map(repr, names[:most])) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


Elements = dict[Index, list[int]]


def _by_stem(names: Sequence[str]) -> dict[str, Elements]:
    found: dict[str, Elements] = defaultdict(lambda: defaultdict(list))
    for place, name in enumerate(names):
        stem, index = split_name(name)
        found[stem][index].append(place)
    return dict(found)


def _counterparts(
    wanted: dict[str, Elements], present: dict[str, Elements], form: Callable[[str], str]
) -> list[tuple[str, Elements]]:
    """Each wanted stem that alone has some form, with the columns of that form, which are taken."""
    ours, theirs = (defaultdict[str, list[str]](list) for _ in range(2))
    for stems, by_form in (wanted, ours), (present, theirs):
        for stem in stems:
            by_form[form(stem)].append(stem)
    pairs = []
    for key in (key for key in ours if len(ours[key]) == 1 and key in theirs):
        elements: Elements = defaultdict(list)
        for index, rows in (item for stem in theirs[key] for item in present.pop(stem).items()):
            elements[index] += rows
        pairs.append((ours[key][0], elements))
    return pairs


def _shift(ours: set[Index], theirs: set[Index]) -> int:
    """Stan counts from one and Python from zero: shift a vector when only that fits all of it."""
    ours, theirs = ours - {()}, theirs - {()}
    for shift in (0, -1, 1):
        if {tuple(i + shift if isinstance(i, int) else i for i in key) for key in ours} == theirs:
            return shift
    return 0


def _legal(name: str) -> str:
    return re.sub(r"[\s*?/]", "_", name)
