"""The two references cover everything that is public, and say what the code says."""

import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import pytest

import tsindex

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
PUBLIC_MODULES = ["aio", "demo", "dlm", "errors", "plots", "sklearn", "sqlalchemy"]

SQL_INTRODUCTION = """\
# SQL reference

This page lists the functions and views of schema `tsindex`. `make docs-rewrite` makes it from their SQL comments, which
`\\df+ tsindex.*` and `\\dv+ tsindex.*` show in psql.

An argument means what its namesake does in [Python](python.md). One of type `anycompatible` may be text, a time or a
number. [SQL](../sql.md) has examples, and describes the function `<index>_nearest` that each index adds."""

FUNCTIONS = """
    SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), obj_description(oid, 'pg_proc')
    FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND proname !~ '^_' ORDER BY proname
"""
VIEWS = """
    SELECT relname, obj_description(c.oid, 'pg_class'),
           (SELECT string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid)
    FROM pg_class c WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'v' AND relname !~ '^_' ORDER BY relname
"""


def entry(name, comment, *declarations):
    assert comment, f"tsindex.{name} has no COMMENT"
    # An argument or a column is never split between lines.
    lines = [re.sub(r"(?<!,) ", "\0", shortened(declaration)) for declaration in declarations]
    code = "\n".join(textwrap.fill(line, 88, subsequent_indent="    ") for line in lines).replace("\0", " ")
    text = re.sub(r"(\S*<\w+>\w*|\b[a-z]+_\w+)", r"`\1`", comment)
    return f"### {name}\n\n{textwrap.fill(text, 120)}\n\n```postgresql\n{code}\n```"


def shortened(declaration):
    for long, short in [
        (r"::[a-z ]+(\[\])?", ""),
        (" DEFAULT ", " = "),
        ("double precision", "float8"),
        (" with time zone", "tz"),
        (" without time zone", ""),
    ]:
        declaration = re.sub(long, short, declaration)
    return declaration


def test_the_sql_reference_is_what_the_comments_say(sql, is_rewriting):
    functions = [
        entry(name, comment, f"tsindex.{name}({arguments})", f"RETURNS {result}")
        for name, arguments, result, comment in sql.execute(FUNCTIONS)
    ]
    views = [entry(name, comment, f"tsindex.{name} ({columns})") for name, comment, columns in sql.execute(VIEWS)]
    page = "\n\n".join([SQL_INTRODUCTION, "## Functions", *functions, "## Views", *views]) + "\n"
    if is_rewriting:
        (REFERENCE / "sql.md").write_text(page)
    assert (REFERENCE / "sql.md").read_text() == page, "run `make docs-rewrite`"


def public_objects(module):
    names = getattr(module, "__all__", None) or [name for name in dir(module) if not name.startswith("_")]
    found = {name: getattr(module, name) for name in names}
    return {
        name: value
        for name, value in found.items()
        if callable(value) and getattr(value, "__module__", "").startswith(module.__name__)
    }


def test_the_python_reference_names_everything_public():
    listed = set(re.findall(r"^::: (\S+)", (REFERENCE / "python.md").read_text(), re.M))
    assert {f"tsindex.{name}" for name in PUBLIC_MODULES} <= listed
    for name, value in public_objects(tsindex).items():
        assert {f"tsindex.{name}", value.__module__} & listed


@pytest.mark.parametrize("module", ["tsindex", *(f"tsindex.{name}" for name in PUBLIC_MODULES)])
def test_public_functions_document_their_parameters(module):
    functions = []
    for value in public_objects(import_module(module)).values():
        members = vars(value).items() if inspect.isclass(value) else [(value.__name__, value)]
        functions += [member for name, member in members if inspect.isfunction(member) and not name.startswith("_")]
    undocumented = [
        f"{function.__qualname__}: {parameter}"
        for function in functions
        for parameter in inspect.signature(function).parameters
        if parameter not in ("self", "cls") and not re.search(rf"^ +\**{parameter}:", function.__doc__ or "", re.M)
    ]
    assert undocumented == []
