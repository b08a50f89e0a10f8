"""Finds the installed plugins and what they register."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pluggy

from . import hookspecs
from .errors import UsageError, describe, suggest
from .hookspecs import Lazy

KINDS = ("environments", "rewards", "methods", "commands")


class Entry(NamedTuple):
    name: str
    plugin: str
    provided: Any

    @property
    def summary(self) -> str:
        if isinstance(self.provided, Lazy):
            return self.provided.summary
        return (self.provided.__doc__ or "").strip().partition("\n")[0]

    @property
    def package(self) -> str:
        module = self.provided.target if isinstance(self.provided, Lazy) else self.provided.__module__
        return module.partition(":")[0].partition(".")[0]

    def load(self) -> Any:
        if not isinstance(self.provided, Lazy):
            return self.provided
        try:
            return resolve_name(self.provided.target)
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"plugin {self.plugin} cannot load {self.name!r} ({describe(error)}); reinstall or mend it"
            ) from error


class Registry:
    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.entries: dict[str, list[Entry]] = {kind: [] for kind in KINDS}
        self.broken: dict[str, str] = {}
        for point in points:
            plugin = point.dist.name if point.dist else point.name
            try:
                self.add(plugin, point.load())
            except (Exception, SystemExit) as error:
                self.broken[plugin] = describe(error)

    def add(self, plugin: str, module: Any) -> None:
        """Registers all that a plugin has, or nothing if any of it is faulty."""
        hooks = {f"rlhub_{kind}": kind for kind in KINDS}
        manager = pluggy.PluginManager("rlhub")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        used = [caller.name for caller in manager.get_hookcallers(module) or []]
        if not used:
            raise UsageError("it implements no hook; mark each with @rlhub.hookimpl")
        found = []
        for hook in used:
            if hook not in hooks:
                raise UsageError(f"there is no hook {hook!r}; {suggest(hook, hooks)}")
            for named in getattr(manager.hook, hook)():
                if not isinstance(named, Mapping) or not all(
                    isinstance(name, str) and (callable(thing) or isinstance(thing, Lazy))
                    for name, thing in named.items()
                ):
                    raise UsageError(f"{hook} must return a dict from names to classes, functions or rlhub.Lazy")
                found += [(hooks[hook], Entry(name, plugin, thing)) for name, thing in named.items()]
        for kind, entry in found:
            self.entries[kind].append(entry)

    def names(self, kind: str) -> list[str]:
        return sorted({entry.name for entry in self.entries[kind]})

    def find(self, kind: str, name: str) -> Entry:
        claims = [entry for entry in self.entries[kind] if entry.name == name]
        if len(claims) == 1:
            return claims[0]
        if claims:
            plugins = " and ".join(sorted(entry.plugin for entry in claims))
            raise UsageError(f"the {kind[:-1]} {name!r} is claimed by both {plugins}; uninstall one")
        raise UsageError(f"there is no {kind[:-1]} {name!r}; {self.cure([kind], name)}")

    def cure(self, kinds: Iterable[str], name: str) -> str:
        """What to do about a name that is not registered."""
        from .catalogue import not_installed

        for plugin in not_installed():
            if any(name in plugin.get(kind, ()) for kind in kinds):
                return f"run `rlhub install {plugin['name']}`"
        broken = "".join(f" (plugin {plugin} is broken: {error})" for plugin, error in self.broken.items())
        return suggest(name, [known for kind in kinds for known in self.names(kind)]) + broken


@cache
def registry() -> Registry:
    return Registry(entry_points(group="rlhub"))
