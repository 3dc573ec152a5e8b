"""Bring a saved file's JSON up to the present format, one format at a time."""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]  # {"record": tag, "fields": {...}}


def _from_1(node: Node) -> Node:
    """Of the state that `evidence` left in a checkpoint, only the frozen q0 is still of use."""
    return node["fields"]["q0"] if node["record"] == "Prepared" else node


def _from_2(node: Node) -> Node:
    """Format 3 only adds records, and fields that have defaults."""
    return node


# Step k rewrites one record of format k + 1 as format k + 2.
STEPS: tuple[Callable[[Node], Node], ...] = (_from_1, _from_2)


def upgrade(root: Any, version: int) -> Any:
    for step in STEPS[version - 1 :]:
        root = _rewrite(root, step)
    return root


def _rewrite(node: Any, step: Callable[[Node], Node]) -> Any:
    match node:
        case {"record": str(tag), "fields": dict(content)}:
            return step({"record": tag, "fields": _rewrite(content, step)})
        case dict():
            return {key: _rewrite(item, step) for key, item in node.items()}
        case list():
            return [_rewrite(item, step) for item in node]
    return node
