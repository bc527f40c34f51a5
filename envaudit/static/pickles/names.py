"""What a name that a pickle imports stands for: allowed, dangerous, the submission's, unknown."""

import _compat_pickle
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from envaudit.knowledge.apis import canonical, capability_of, written_apis
from envaudit.knowledge.pickles import Behaviour, Permission, entry_of, listed_packages
from envaudit.model.finding import Location
from envaudit.model.vocabulary import Capability
from envaudit.static.caps import Cap, Effect
from envaudit.static.index import SourceIndex
from envaudit.static.pickles.limits import ReadLimit

_NAMES = ReadLimit(10_000, "it imports more than {limit} different names")
_NAME_LENGTH = Cap(240, Effect.GAP, "It imports a name of more than {limit} characters.")
_NAME_PARTS = Cap(12, Effect.GAP, "It imports a name of more than {limit} parts.")
_FOLLOWED_PARTS = Cap(12, Effect.DEFERRED, "A name with more parts is a gap, or is only text.")

_DOTTED_NAME = re.compile(r"\w{1,99}(?:\.\w+)+\.?")
_CLASS_FACTORIES = {"collections.namedtuple", "typing.NamedTuple"}
_CLASS_FACTORIES |= {"enum.Enum", "enum.IntEnum", "enum.Flag", "enum.IntFlag"}
_WORST_FIRST = (Capability.PROCESS, Capability.DYNAMIC_CODE, Capability.NETWORK)


@dataclass(frozen=True, kw_only=True)
class ResolvedName:
    """With no permission, capability or definition, the name is unknown."""

    api: str
    permission: Permission | None = None
    behaviour: Behaviour | None = None
    capability: Capability | None = None
    definition: Location | None = None
    own_paths: tuple[str, ...] = ()
    """The submission's files that importing it runs."""


def modern_name(module: str, name: str) -> tuple[str, str]:
    """The name as CPython maps it for a pickle from Python 2."""
    if (module, name) in _compat_pickle.NAME_MAPPING:
        return _compat_pickle.NAME_MAPPING[module, name]
    return _compat_pickle.IMPORT_MAPPING.get(module, module), name


class NameResolver:
    """Looks up the names in the pickles of the file at `path`."""

    def __init__(self, source: SourceIndex, read: Callable[[str], bytes], path: str) -> None:
        self._source = source
        self._read = read
        self._path = path
        self.count = 0
        self.resolve = cache(self._resolve)

    def has_known_loader(self) -> bool:
        return bool(self._source.loaders_of(self._path))

    def _resolve(self, written_module: str, written_name: str) -> ResolvedName:
        self.count += 1
        _NAMES.enforce(self.count)
        module, name = modern_name(written_module, written_name)
        api = f"{module}.{name}" if name else module
        entry = entry_of(module, name)
        behaviour = entry.behaviour if entry else None
        permission = entry.permission if entry else None
        if permission is Permission.FOLLOWED:
            permission = None
        own_modules = self._scripts() if module == "__main__" else {module, written_module}
        own_paths = tuple(sorted({path for own in own_modules for path in self._files_run(own)}))
        # Any text that starts with "c" or "i" reads as an import, and must not become a gap.
        if own_paths or _DOTTED_NAME.fullmatch(api):
            _NAME_LENGTH.exceeded(len(api))
            _NAME_PARTS.exceeded(api.count(".") + 1)

        stands_for = [] if permission else [api]
        definition = None
        for own in sorted(own_modules) if own_paths else ():
            outside = self._source.resolve(own, name)
            stands_for += sorted(outside)
            definition = None if outside else definition or self._definition(own, name)
            definition = definition or self._made_by_factory(own, name)
        for candidate in stands_for:
            if found := _capability(candidate, through_modules=not definition):
                return ResolvedName(
                    api=found[0], capability=found[1], behaviour=behaviour, own_paths=own_paths
                )

        # Which of two modules of one name is imported depends on the loader's path, so a name
        # must be acceptable in both.
        package = module.partition(".")[0]
        if own_paths and not definition and module != "__main__":
            permission = None
        elif not permission and (
            package in sys.stdlib_module_names or package in listed_packages()
        ):
            definition = definition if module == "__main__" else None
        return ResolvedName(
            api=api,
            permission=permission,
            behaviour=behaviour,
            definition=definition,
            own_paths=own_paths,
        )

    def _definition(self, module: str, name: str) -> Location | None:
        owner, _, member = name.rpartition(".")
        found = self._source.definition(module, name) if name else None
        if not found and owner and member.isupper():
            return self._source.definition(module, owner)  # A member of an enum.
        return found

    def _made_by_factory(self, module: str, name: str) -> Location | None:
        """An assignment such as `Transition = namedtuple(...)`, if nothing else binds the name."""
        path = self._source.module_path(module)
        if not (path and path.endswith(".py") and name.isascii() and name.isidentifier()):
            return None
        text = self._read(path)
        pattern = rb"(?m)^([ \t]*)%s[ \t]*=(?!=)[ \t]*([\w.]*)" % name.encode()
        match list(re.finditer(pattern, text)):
            case [only] if not only[1] and text.startswith(b"(", only.end()):
                factory = self._source.resolve(module, only[2].decode())
                results = {f"{called}()" for called in factory}
                is_class = factory and factory <= _CLASS_FACTORIES
                if is_class and self._source.resolve(module, name) <= results:
                    line = text.count(b"\n", 0, only.start()) + 1
                    return Location(path=path, line=line, label=name)
        return None

    def _files_run(self, module: str) -> list[str]:
        parts = _FOLLOWED_PARTS.first(module.split("."))
        packages = (".".join(parts[: count + 1]) for count in range(len(parts)))
        return [path for package in packages if (path := self._source.module_path(package))]

    def _scripts(self) -> set[str]:
        """The modules that `__main__` can be: those that load this file."""
        scripts: set[str] = set()
        for loader in self._source.loaders_of(self._path):
            parts = loader.path.removesuffix(".py").split("/")
            guesses = (".".join(parts[start:]) for start in range(len(parts)))
            scripts.update(g for g in guesses if self._source.module_path(g) == loader.path)
        return scripts


def _capability(api: str, *, through_modules: bool) -> tuple[str, Capability] | None:
    for alias in _aliases(api) if through_modules else [api]:
        name = canonical(alias)
        certain = {known.capability for known in written_apis(name) if known.only_if is None}
        worst = next((capability for capability in _WORST_FIRST if capability in certain), None)
        if capability := worst or capability_of(name):
            return name.replace("()", ""), capability
    return None


def _aliases(api: str) -> Iterator[str]:
    """The names under which the API tables may list what a pickle imports."""
    parts = _FOLLOWED_PARTS.first(api.split(".")[::-1])[::-1]
    # A dotted name can lead through any module that imports a dangerous one.
    for start in range(max(1, len(parts) - 1)):
        yield ".".join(parts[start:])
    if len(parts) > 2:
        yield f"{'.'.join(parts[:-1])}().{parts[-1]}"  # A method.
        yield f"{parts[0]}.{parts[-1]}"  # A pickle names the module that defines a thing.
