"""Names and arguments agree across models."""

import ast
import inspect
import re
from pathlib import Path

import ppca_tfp as pt
from tests.contract.cases import models

SHARED_DEFAULTS = {
    "max_iter": None,
    "tol": None,
    "warm_start": False,
    "random_state": None,
    "progress": None,
}
SHARED = ["scale", *SHARED_DEFAULTS]


def arguments_of(name):
    return inspect.signature(getattr(pt, name)).parameters


@models()
def test_shared_arguments_come_last_in_one_order_with_one_default(name):
    arguments = arguments_of(name)
    shared = [each for each in SHARED if each in arguments]
    assert list(arguments)[-len(shared) :] == shared
    assert {"random_state", "progress"} <= set(shared)
    for each in arguments.keys() & SHARED_DEFAULTS:
        assert arguments[each].default is SHARED_DEFAULTS[each]


@models()
def test_all_but_two_arguments_must_be_named(name):
    assert all(each.kind is each.KEYWORD_ONLY for each in list(arguments_of(name).values())[2:])


@models()
def test_the_docstring_describes_each_argument_of_its_own(name):
    described = re.findall(r"^([\w, ]+) : ", inspect.getdoc(getattr(pt, name)), re.MULTILINE)
    assert arguments_of(name).keys() - SHARED <= set(", ".join(described).split(", "))


def test_type_checkers_see_the_names_that_load_lazily():
    stub = ast.parse(Path(pt.__file__).with_suffix(".pyi").read_text("utf-8"))
    declared = {
        alias.asname: f"ppca_tfp.{line.module}" if line.module else None
        for line in stub.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }
    assert declared.keys() == set(dir(pt)) - {"__version__"}
    for name in pt.__all__:
        assert getattr(pt, name) is getattr(__import__(declared[name], fromlist=[name]), name)
