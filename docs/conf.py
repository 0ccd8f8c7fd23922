"""Sphinx's settings for `make docs`."""

project = html_title = "ObserverBench"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
suppress_warnings = ["misc.highlighting_failure"]  # Pygments has no CSV, and not all of DuckDB's SQL
