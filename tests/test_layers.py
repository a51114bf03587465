import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Lowest first, as in docs/architecture.md. Any other module is a public call, and lies below the plots.
LAYERS = ["kernels", "runtime", "sampling task study", "blocks", "learners", "recipes"]
LAYERS += ["storage reports", "estimators", "", "plots"]


def imports():
    files = [*ROOT.glob("kernels/*.py"), *(f for f in ROOT.glob("jaxtem/**/*.py") if f.parent.name != "kernels")]
    paths = {
        ".".join(("jaxtem", *f.relative_to(ROOT).with_suffix("").parts)).replace("jaxtem.jaxtem", "jaxtem"): f
        for f in files
    }
    graph = {}
    for module, file in paths.items():
        nodes = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        sources = [(resolve_name("." * n.level + (n.module or ""), module.rpartition(".")[0]), n.names) for n in nodes]
        graph[module] = {
            each
            for source, names in sources
            for each in (source, *(f"{source}.{n.name}" for n in names))
            if each in paths
        }
    return graph


def layer(module):
    found = [level for level, names in enumerate(LAYERS) if module.split(".")[1] in names.split()]
    return found[0] if found else LAYERS.index("")


def test_imports_flow_one_way():
    graph = imports()
    assert "jaxtem.kernels.averaging" in graph["jaxtem.learners.averaged"]
    TopologicalSorter(graph).prepare()
    assert not [(module, used) for module in graph for used in graph[module] if layer(used) > layer(module)]
