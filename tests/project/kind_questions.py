"""Finding the conditionals that ask which kind of recording something is.

To list those of any checkout: python -m tests.project.kind_questions FOLDER
"""

import ast
import sys
from pathlib import Path

FLOORS = ("schemas", "storage", "recorder", "replay", "observerbench")

# The stored fields that tell the forms apart, and the fields of `Kind` that repeat them.
FIELDS = {"atari", "in_order", "wrapped", "agent", "step_table", "is_atari", "agent_view", "description"}
# These names have other uses too, and tell the kind only where they belong to one of those owners.
KINDS = {"kind", "_kind", "recording", "kind_of"}
DESCRIPTIONS = {"described", "_described", "description", "environment", "one", "first"}
OWNED_FIELDS = {
    "env": {"start", "started"},
    "tick": {"start", "started"},
    "environment": {"run", "started"},
    "kind": {"vector"},
    "vector": KINDS | DESCRIPTIONS,
    "agents": KINDS | DESCRIPTIONS,
    "form": KINDS,
    "replays": KINDS,
}
FUNCTIONS = {"description_of", "agent_view_of", "forms_of_values", "may_lack_last_observations", "is_of_pool"}
NAMES = {"atari", "is_atari", "TRAINING_TASK"}
TASKS = {"training", "gymnasium", "minari", "atari"}
STEP_TABLES = {"atari_steps", "env_steps"}


def questions_in_source(root):
    """Return `path:line` and the code of each such conditional in a checkout."""
    found = []
    for floor in FLOORS:
        for path in sorted(Path(root, floor).rglob("*.py")):  # this does not follow the links to the lower floors
            tests = questions_in(path.read_text())
            found += [f"{path.relative_to(root)}:{test.lineno}  {ast.unparse(test)}" for test in tests]
    return found


def questions_in(code):
    """Return the test of each conditional that asks for the kind, itself or through a variable that holds an answer.

    A conditional is an `if` in any of its forms, a `while`, an `assert`, a `match`, or an `and` or `or` outside those.
    """
    module = ast.parse(code)
    attributes = {name for name in _answers(module, set()) if name.startswith("self.")}
    found = {}
    for scope in ast.walk(module):
        if isinstance(scope, ast.Module | ast.FunctionDef):
            answers = attributes if scope is module else _answers(scope, attributes)
            found |= {test: None for test in _tests(scope) if _asks(test, answers)}
    return sorted(found, key=lambda test: test.lineno)


def _tests(node):
    tests = []
    if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
        tests = [node.test]
    elif isinstance(node, ast.comprehension):
        tests = node.ifs
    elif isinstance(node, ast.Match):
        tests = [node.subject]
    elif isinstance(node, ast.BoolOp):
        tests = [node]
    yield from tests
    for child in ast.iter_child_nodes(node):
        yield from _tests_within(child) if child in tests or isinstance(node, ast.BoolOp) else _tests(child)


def _tests_within(test):
    """Yield the conditionals nested in a test. Its own `and` and `or` are part of it, within `any` too."""
    if isinstance(test, ast.BoolOp | ast.UnaryOp | ast.Call | ast.GeneratorExp):
        for child in ast.iter_child_nodes(test):
            yield from _tests_within(child)
    else:
        yield from _tests(test)


def _answers(scope, known):
    """Return the variables and attributes of `self` that are assigned an answer in the scope."""
    answers = set(known)
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = [(target, node.value)]
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    pairs = zip(target.elts, node.value.elts, strict=False)
                answers |= {ast.unparse(name) for name, value in pairs if _asks(value, answers)}
    return answers


def _asks(node, answers):
    """Whether the value of an expression tells the kind. Reading on through it, as in `atari.ram`, does not."""
    match node:
        case ast.Name(id=name):
            return name in NAMES or name in answers
        case ast.Attribute(value=owner, attr=field):
            named = getattr(owner, "func", owner)
            owner_name = getattr(named, "attr", getattr(named, "id", None))
            owned = owner_name in OWNED_FIELDS.get(field, ()) or owner_name in ("Form", "Replays")
            return field in FIELDS or owned or ast.unparse(node) in answers
        case ast.Compare(left=left, comparators=others):
            texts = {part.value for other in others for part in ast.walk(other) if isinstance(part, ast.Constant)}
            if (getattr(left, "attr", None) == "task" and texts & TASKS) or texts & STEP_TABLES:
                return True
            return any(_asks(part, answers) for part in (left, *others))
        case ast.Call(func=ast.Name(id="any" | "all" | "bool" | "map" | "isinstance"), args=parts):
            return any(_asks(part, answers) or getattr(part, "id", None) in FUNCTIONS for part in parts)
        case ast.Call(func=ast.Name(id=function)):
            return function in FUNCTIONS
        case ast.BoolOp(values=parts):
            return any(_asks(part, answers) for part in parts)
        case (
            ast.UnaryOp(operand=part) | ast.NamedExpr(value=part) | ast.GeneratorExp(elt=part) | ast.ListComp(elt=part)
        ):
            return _asks(part, answers)
        case ast.IfExp(body=one, orelse=other):
            return _asks(one, answers) or _asks(other, answers)
    return False


if __name__ == "__main__":
    questions = questions_in_source(Path(sys.argv[1]))
    print(*questions, f"{len(questions)} in all", sep="\n")
