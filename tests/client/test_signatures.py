"""The SDK reads as an ordinary typed library, and its blocking and asyncio forms have the same signatures."""

import ast
import inspect
import re
import textwrap
import typing

import pytest

import reachd

CLASSES = [getattr(reachd, name) for name in reachd.__all__]
PAIRS = [
    (getattr(reachd, kind.__name__.removeprefix("Async")), kind)
    for kind in CLASSES
    if kind.__name__.startswith("Async")
]
# These send no request themselves, so they are plain functions in the asyncio classes too.
NOT_AWAITED = {
    "Workspace.forward",
    *("Client.__init__", "Client.as_user", "Client.for_job", "Client.with_intent", "Client.with_trace"),
    *("Client.tools", "Client.device", "Client.workspace", "Client.attach", "Device.lease", "Workspace.process"),
}
CONSTRUCTED_BY_USERS = ("Client", "AsyncClient", "Worker", "ReachAgent")


def public_functions(kind):
    """Return the functions behind the public methods and properties that the SDK defines on a class, by name."""
    functions = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("reachd.")]):
        for name, member in vars(base).items():
            is_public = not name.startswith("_") or (name == "__init__" and kind.__name__ in CONSTRUCTED_BY_USERS)
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if is_public and inspect.isfunction(function):
                functions[name] = function
    return functions


def each_public_function():
    return [
        pytest.param(function, id=f"{kind.__name__}.{name}")
        for kind in CLASSES
        for name, function in public_functions(kind).items()
    ]


def without_async(function):
    """Return a function's signature as text, spelled as the blocking classes spell it."""
    return re.sub(r"Async|(?<=\._)async_", "", str(inspect.signature(function)))


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_public_class_has_its_own_docstring(kind):
    # A dataclass without one is given its signature as `__doc__`, so this reads the source.
    assert ast.get_docstring(ast.parse(inspect.getsource(kind)).body[0])


@pytest.mark.parametrize("function", each_public_function())
def test_a_public_method_has_named_typed_parameters_a_real_return_type_and_a_docstring(function):
    assert function.__doc__ or function.__name__ == "__init__"
    assert not hasattr(function, "__wrapped__"), "An editor would show the wrapper's signature."
    for variant in (function, *typing.get_overloads(function)):
        parameters, hints = inspect.signature(variant).parameters, typing.get_type_hints(variant)
        assert [name for name, each in parameters.items() if each.kind is each.VAR_KEYWORD] == []
        assert hints.keys() == {*parameters, "return"} - {"self", "cls"}
        assert not re.search("Generator|Coroutine|Awaitable", str(hints["return"]))
        assert hints["return"] is not typing.Any


@pytest.mark.parametrize("function", each_public_function())
def test_a_public_method_uses_each_of_its_parameters(function):
    """A wrapper that forgot to pass an option on would silently ignore it."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert inspect.signature(function).parameters.keys() - used - {"self"} == set()


@pytest.mark.parametrize("run", [reachd.Client.run, reachd.AsyncClient.run], ids=["blocking", "asyncio"])
def test_the_overloads_of_run_differ_from_it_only_in_wait(run):
    def other_parameters(function):
        return [each for each in inspect.signature(function).parameters.values() if each.name != "wait"]

    assert [other_parameters(each) for each in typing.get_overloads(run)] == [other_parameters(run)] * 2


@pytest.mark.parametrize(("blocking", "asynchronous"), PAIRS, ids=[kind.__name__ for kind, _ in PAIRS])
def test_an_asyncio_class_has_the_methods_of_its_blocking_form_as_coroutines(blocking, asynchronous):
    functions, async_functions = public_functions(blocking), public_functions(asynchronous)
    assert functions.keys() == async_functions.keys()
    for name, function in functions.items():
        async_function = async_functions[name]
        assert without_async(async_function) == str(inspect.signature(function))
        assert not inspect.iscoroutinefunction(function)
        if inspect.isgeneratorfunction(function):
            assert inspect.isasyncgenfunction(async_function), name
        else:
            is_awaited = f"{blocking.__name__}.{name}" not in NOT_AWAITED
            assert inspect.iscoroutinefunction(async_function) == is_awaited, name
