"""Gives public functions and classes their public paths, so that new pickles name those and not our own modules."""

import sys
from types import FunctionType, ModuleType


def publish(thing: object, module: str, name: str) -> None:
    """Pickle writes `__module__` and `__qualname__`. `defining_module` still gives the module that has the source."""
    if not isinstance(thing, FunctionType | type) or not thing.__module__.startswith("shoal."):
        return
    if "_shoal_module" not in vars(thing):
        setattr(thing, "_shoal_module", thing.__module__)  # noqa: B010
        thing.__module__, thing.__qualname__ = module, name


def publish_all(namespace: ModuleType, module: str) -> None:
    for name in namespace.__all__:
        publish(getattr(namespace, name), module, name)


def publish_loaded(homes: dict[str, str]) -> None:
    """Publishes those of `shoal`'s names whose modules are loaded, as an object can be had without naming its class."""
    for name, home in homes.items():
        if module := sys.modules.get(f"shoal.{home}" if home else "shoal"):
            publish(vars(module).get(name), "shoal", name)
