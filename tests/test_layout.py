"""Imports go one way: down the layers, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import nismo

ROOT = Path(nismo.__file__).parent
LAYERS = (
    *("core", "model", "morph", "gradients", "parallel", "results", "history", "nested", "adapt"),
    *("sampler", "plots", "jax", "adapters", "api", "bilby", "command", "__main__"),
)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
    if path.name != "__init__.py"
}


def imported(path):
    """The package's modules and folders that a file imports when it runs, late ones included."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "nismo":
            for name in (f"{node.module}.{alias.name}"[6:] for alias in node.names):
                yield name if name in MODULES else node.module[6:]


def test_imports_go_down_the_layers_and_make_no_circle():
    graph = {name: set(imported(path)) for name, path in MODULES.items()}
    assert "core.storage" in graph["results.result"]
    for name, targets in graph.items():
        ranks = [LAYERS.index(module.split(".")[0]) for module in (name, *targets)]
        assert ranks[0] == max(ranks), name
    TopologicalSorter(graph).prepare()
