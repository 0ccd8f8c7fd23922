"""Only adapters patch other libraries' objects or use their private parts, and nothing reads the call stack."""

import ast

import pytest

from tests.support.cli import ROOT

FLOORS = ("observerbench", "recorder", "replay", "schemas", "storage")
ADAPTERS = ("recorder/adapters/", "observerbench/datasets/minari/libraries.py")
DOCUMENTED = {"_replace", "_asdict", "_fields", "_make", "_exit"}  # of named tuples, and of `os`
STACK_READERS = {"sys._getframe", "inspect.stack", "inspect.currentframe", "traceback.extract_stack"}
OWN_PROCESSES = {  # settings of processes in which no user's loop runs
    "observerbench/browser/workers.py": ["tempfile.tempdir"],
    "observerbench/cli/main.py": ["sys.stdout", "warnings.showwarning"],
}
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text())
    for floor in FLOORS
    for path in (ROOT / floor).rglob("*.py")
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def own_names(trees):
    """Return the names that these modules give to their own methods, fields and attributes."""
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return names


def reaches_in(node, known, modules):
    """Return whether a node patches something, or uses a private name that is not among those `known`."""
    if isinstance(node, ast.Attribute):
        patches = isinstance(node.ctx, ast.Store) and (node.attr == "__class__" or ast.unparse(node.value) in modules)
        return patches or (is_private(node.attr) and node.attr not in known)
    if isinstance(node, ast.ImportFrom):
        parts = [*(node.module or "").split("."), *(alias.name for alias in node.names)]
        return "hook" in parts if parts[0] == "observerbench" else any(map(is_private, parts))
    if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) in ("getattr", "hasattr", "setattr"):
        name = getattr(node.args[1], "value", None)
        return called == "setattr" or (isinstance(name, str) and is_private(name) and name not in known)
    return False


def intrusions(tree, known):
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import))
    modules = {alias.asname or alias.name for node in imports for alias in node.names}
    return [ast.unparse(node) for node in ast.walk(tree) if reaches_in(node, known, modules)]


def test_only_adapters_patch_or_use_private_parts():
    others = {path: tree for path, tree in SOURCES.items() if not path.startswith(ADAPTERS)}
    known = own_names(SOURCES.values()) | DOCUMENTED
    assert len(others) > 300
    assert {path: found for path, tree in others.items() if (found := intrusions(tree, known))} == OWN_PROCESSES


def test_nothing_reads_the_call_stack():
    attributes = {
        ast.unparse(node) for tree in SOURCES.values() for node in ast.walk(tree) if isinstance(node, ast.Attribute)
    }
    assert "os.fsync" in attributes
    assert not attributes & STACK_READERS


@pytest.mark.parametrize(
    "code",
    [
        "env._max_episode_steps",
        "getattr(env, '_frameskip', 1)",
        "setattr(env, name, method)",
        "env.__class__ = Hooked",
        "import copyreg; copyreg.dispatch_table = {}",
        "from minari.dataset._storages import hdf5_storage",
        "from observerbench.recorder.adapters.hooks import hook",
    ],
)
def test_each_way_of_reaching_in_is_found(code):
    assert len(intrusions(ast.parse(code), DOCUMENTED)) == 1
