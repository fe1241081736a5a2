"""Gives public functions and classes their public paths, so that new pickles name those and not our own modules."""

import sys
from collections.abc import Collection
from types import FunctionType, ModuleType


def publish(thing: object, module: str, name: str) -> None:
    """Pickle writes `__module__` and `__qualname__`. `defining_module` still gives the module that has the source."""
    if not isinstance(thing, FunctionType | type):
        return
    for key, method in vars(thing).items():
        if isinstance(method, FunctionType) and method.__qualname__ == f"{thing.__qualname__}.{key}":
            publish(method, module, f"{name}.{key}")
    if thing.__module__.startswith("shoal.") and "_shoal_module" not in vars(thing):
        setattr(thing, "_shoal_module", thing.__module__)  # noqa: B010
        thing.__module__, thing.__qualname__ = module, name


def publish_all(namespace: ModuleType, module: str) -> None:
    for name in namespace.__all__:
        publish(getattr(namespace, name), module, name)


def publish_loaded(homes: dict[str, str]) -> None:
    """Publishes those of `shoal`'s names whose modules are loaded, as an object can be had without naming its class."""
    for name, home in homes.items():
        if module := sys.modules.get(f"shoal.{home}"):
            publish(vars(module).get(name), "shoal", name)


def mirror(package: ModuleType, names: Collection[str], star_names: Collection[str]) -> None:
    """Lets these of `shoal`'s names be imported from one of its packages too, as in `from shoal.stdlib import sort`."""

    def lookup(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
        return getattr(sys.modules["shoal"], name)

    exported = [name for name in names if name in star_names]
    vars(package).update(__getattr__=lookup, __dir__=lambda: sorted(names), __all__=exported)
