"""Sweeps: the policies that shape kernels, with some of their fields changed."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import importlib
import itertools
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shoal import stdlib
from shoal.backends.optimize import launch_policy as kernel_policy
from shoal.bench import former_names
from shoal.runtime.jit.specializations import _kernel_cache
from shoal.stdlib.core.policies import TABLES

KERNELS = "kernels"  # the policy of users' own kernels


@dataclass(frozen=True)
class Variant:
    table: str = ""
    fields: tuple[tuple[str, Any], ...] = ()

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}".replace(" ", "") for name, value in self.fields)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        if self.table != KERNELS:
            with policy_tables()[self.table].override(**dict(self.fields)) if self.table else contextlib.nullcontext():
                yield
            return
        saved = dict(kernel_policy.POLICIES)
        kernel_policy.POLICIES.update(
            {kind: dataclasses.replace(old, **dict(self.fields)) for kind, old in saved.items()}
        )
        _kernel_cache.cache_clear()
        try:
            yield
        finally:
            kernel_policy.POLICIES.update(saved)
            _kernel_cache.cache_clear()


def policy_tables() -> dict[str, Any]:
    for module in pkgutil.walk_packages(stdlib.__path__, "shoal.stdlib."):
        importlib.import_module(module.name)
    return TABLES


def describe_policies() -> str:
    records = {name: table.records["gpu"] for name, table in policy_tables().items()} | {
        KERNELS: kernel_policy.Policy()
    }
    return "\n".join(f"{name}: {record}" for name, record in sorted(records.items()))


def parse_sweep(text: str) -> list[Variant]:
    """Every combination that "policy field=a/b other=c" lists."""
    table, *settings = text.split() or [""]
    table = former_names.POLICIES.get(table, table)
    if table != KERNELS and table not in policy_tables():
        raise ValueError(f"there is no policy {table!r}; these exist:\n{describe_policies()}")
    record = kernel_policy.Policy() if table == KERNELS else policy_tables()[table].records["gpu"]
    choices = []
    for setting in settings:
        name, _, values = setting.partition("=")
        try:
            choices.append([(name, ast.literal_eval(value)) for value in values.split("/")])
        except (ValueError, SyntaxError):
            raise ValueError(f"{setting!r} should be a field, '=', and Python values separated by '/'") from None
    combinations = [former_names.present_fields(table, record, fields) for fields in itertools.product(*choices)]
    for name in combinations[0]:
        if not hasattr(record, name):
            raise ValueError(f"the policy {table} has no field {name!r}: it is {record}")
    return [Variant(table, tuple(fields.items())) for fields in combinations]
