"""Prints the parameters of each dotted name given, and of a class's methods, as one JSON object.

It runs as a program, in the folder of the code to describe, since two ages cannot share a process.
"""

import contextlib
import inspect
import json
import pkgutil
import sys


def describe(name, thing):
    yield name, []
    with contextlib.suppress(TypeError, ValueError):  # a constant, or a class written in C
        parameters = inspect.signature(thing).parameters.values()
        yield name, [[p.name, p.kind.name, p.default is not p.empty] for p in parameters]
    if inspect.isclass(thing):
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            if not method.startswith("_"):
                yield from describe(f"{name}.{method}", function)


if __name__ == "__main__":
    sys.path[0] = ""
    found = {}
    for name in sys.argv[1:]:
        with contextlib.suppress(AttributeError, ImportError):
            found.update(describe(name, pkgutil.resolve_name(name)))
    print(json.dumps(found))
