"""Every public name has a docstring, and the examples in them run."""

import ast
import doctest
import inspect
import textwrap

import pytest

import observerbench
from observerbench import tasks

PUBLIC = {name: getattr(module, name) for module in (observerbench, tasks) for name in module.__all__}
DEFINED = {name: value for name, value in PUBLIC.items() if inspect.isclass(value) or inspect.isfunction(value)}
LOOKUPS = {"get_task_spec", "make_ctl1_analytic_task", "observer_task_names", "task_names", "task_specs"}
ENTRY_POINTS = [name for name, value in DEFINED.items() if inspect.isfunction(value) and name not in LOOKUPS]
EXAMPLES = [test for name, value in DEFINED.items() for test in doctest.DocTestFinder().find(value, name, globs=PUBLIC)]


@pytest.mark.parametrize("name", DEFINED)
def test_a_public_name_and_its_public_members_have_docstrings(name):
    """It reads the source, because dataclasses make up a `__doc__` and subclasses inherit one."""
    ours = [each for each in getattr(DEFINED[name], "__mro__", [DEFINED[name]]) if "observerbench" in each.__module__]
    nodes = [ast.parse(textwrap.dedent(inspect.getsource(each))).body[0] for each in ours]
    members = [member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body]
    public = [member for member in members if isinstance(member, ast.FunctionDef) and not member.name.startswith("_")]
    assert [node.name for node in (nodes[0], *public) if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_an_entry_point_gives_its_arguments_result_errors_and_an_example(name):
    function = DEFINED[name]
    returns = ["Returns:"] * (inspect.signature(function).return_annotation is not None)
    lines = inspect.getdoc(function).splitlines()
    assert [heading for heading in ("Args:", *returns, "Raises:", "Example:") if heading not in lines] == []


@pytest.mark.parametrize("example", [test for test in EXAMPLES if test.examples], ids=lambda test: test.name)
def test_an_example_gives_what_it_shows(example):
    report = []
    assert doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed == 0, "".join(report)
