"""Writes docs/cli.md from the program's own help: python -m tests.project.reference"""

import click

from observerbench.cli.main import program
from tests.support.cli import ROOT

INTRODUCTION = """# Commands

`obench`, `observerbench` and `python -m observerbench` are one program. Results go to stdout, and messages and
progress to stderr. This page is made from `--help` by `python -m tests.project.reference`.
"""


def command_reference():
    top = click.Context(program, info_name="obench", terminal_width=110, **program.context_settings)
    sections = [INTRODUCTION, f"```text\n{top.get_help()}\n```\n"]
    for name, command in program.commands.items():
        sections.append(f"## {name}\n\n```text\n{click.Context(command, top, name).get_help()}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    (ROOT / "docs" / "cli.md").write_text(command_reference())
