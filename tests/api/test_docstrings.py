"""Every public docstring names each of its parameters."""

import inspect
import re
from annotationlib import Format

import pytest

import rocwise


def iter_public_functions():
    """Yield (name, function, docstring) for `rocwise.__all__` and the methods that it defines."""
    for name in rocwise.__all__:
        value = getattr(rocwise, name)
        if not inspect.isclass(value):
            yield name, value, inspect.getdoc(value)
            continue
        for method_name, method in inspect.getmembers(value, inspect.isfunction):
            if not method.__module__.startswith("rocwise."):
                continue
            if method_name == "__init__":  # documented in the class's docstring or its own
                yield name, method, f"{inspect.getdoc(value)}\n{inspect.getdoc(method)}"
            elif not method_name.startswith("_"):
                yield f"{name}.{method_name}", method, inspect.getdoc(method)


def find_undocumented_parameters(function, docstring):
    """Return the parameters of `function` that `docstring` neither lists nor has in backticks."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    names = {"self", *re.findall(r"`(\w+)", docstring)}
    names.update(re.findall(r"(?m)^ +(\w+):", docstring))  # Google style
    names.update(re.findall(r"(?m)^(\w+) : ", docstring))  # numpydoc style
    return [name for name in signature.parameters if name not in names]


@pytest.mark.parametrize("name", rocwise.__all__)
def test_public_name_has_docstring(name):
    assert getattr(rocwise, name).__doc__


@pytest.mark.parametrize(
    ("function", "docstring"),
    [pytest.param(*values, id=name) for name, *values in iter_public_functions()],
)
def test_docstring_names_every_parameter(function, docstring):
    assert docstring
    assert find_undocumented_parameters(function, docstring) == []


def test_parameter_name_in_prose_counts_as_undocumented():
    docstring = "Use `first` and the second.\n\nArgs:\n    third: A number."
    assert find_undocumented_parameters(lambda first, second, third: 0, docstring) == ["second"]
