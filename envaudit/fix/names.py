"""What the names in a module mean, and how to refer to a function that a rewrite needs."""

from collections import defaultdict
from collections.abc import Sequence

import libcst as cst
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor
from libcst.metadata import (
    Assignment,
    BaseAssignment,
    MetadataWrapper,
    ParentNodeProvider,
    ScopeProvider,
)


class ModuleScope:
    """Resolves names in one module, and collects the imports that rewrites need."""

    def __init__(self, wrapper: MetadataWrapper) -> None:
        self._wrapper = wrapper
        self._scopes = wrapper.resolve(ScopeProvider)
        self._modules_to_import: set[str] = set()
        self._names_to_import: defaultdict[cst.ImportFrom, dict[str, None]] = defaultdict(dict)
        self._replaced: set[cst.CSTNode] = set()

    def meanings(self, node: cst.BaseExpression) -> set[str]:
        """Every dotted name that `node` may stand for. A local name begins with a dot."""
        scope = self._scopes.get(node)
        if scope is None or not _is_dotted_name(node):
            return set()
        qualified = scope.get_qualified_names_for(node)
        return {"." * (each.source.name == "LOCAL") + each.name for each in qualified}

    def value_of(self, node: cst.BaseExpression) -> cst.BaseExpression:
        """What a name that is bound just once was given. Anything else is its own value."""
        bindings = self._bindings(node, node.value) if isinstance(node, cst.Name) else []
        if len(bindings) != 1 or not isinstance(bindings[0], Assignment):
            return node
        parents = self._wrapper.resolve(ParentNodeProvider)
        statement = parents.get(bindings[0].node)
        if isinstance(statement, cst.AssignTarget):
            statement = parents.get(statement)
        if isinstance(statement, cst.Assign | cst.AnnAssign) and statement.value:
            return statement.value
        return node

    def sibling(self, function: cst.BaseExpression, name: str) -> cst.BaseExpression | None:
        """`name` of the module that `function` comes from, reached in the same way."""
        if isinstance(function, cst.Attribute):
            return function.with_changes(attr=cst.Name(name))
        assert isinstance(function, cst.Name)
        taken = self._bindings(function, name)
        nodes = [getattr(each, "node", None) for each in self._bindings(function, function.value)]
        imports = [node for node in nodes if isinstance(node, cst.ImportFrom)]
        if len(imports) != len(nodes) or not all(_imports(each, name, imports) for each in taken):
            return None
        # Beside the old name, so that an optional or late import stays that way.
        for statement in imports:
            self._names_to_import[statement][name] = None
        self._replaced.add(function)
        return function.with_changes(value=name)

    def standard(self, place: cst.CSTNode, module: str, name: str) -> cst.BaseExpression | None:
        """`module.name` from the standard library, unless `module` means something else there."""
        for binding in self._bindings(place, module):
            if {each.name for each in binding.get_qualified_names_for(module)} != {module}:
                return None
            if not isinstance(getattr(binding, "node", None), cst.Import):
                return None
        self._modules_to_import.add(module)
        return cst.Attribute(cst.Name(module), cst.Name(name))

    def with_imports(self, original: cst.ImportFrom, updated: cst.ImportFrom) -> cst.ImportFrom:
        """The statement with the names that rewrites need, less those that they left unused."""
        if original not in self._names_to_import or isinstance(original.names, cst.ImportStar):
            return updated
        aliases = list(original.names)
        for name in self._names_to_import[original]:
            if any(alias.evaluated_name == name and not alias.asname for alias in aliases):
                continue
            new = cst.ImportAlias(cst.Name(name))
            unused = next(
                (a for a in original.names if a in aliases and self._is_left_unused(a)), None
            )
            if unused:
                aliases[aliases.index(unused)] = new.with_changes(comma=unused.comma)
            else:
                aliases.insert(0, new)
        return updated.with_changes(names=aliases)

    def with_modules(self, module: cst.Module) -> cst.Module:
        context = CodemodContext()
        for name in sorted(self._modules_to_import):
            AddImportsVisitor.add_needed_import(context, name)
        return AddImportsVisitor(context).transform_module(module) if context.scratch else module

    def _is_left_unused(self, alias: cst.ImportAlias) -> bool:
        bindings = self._bindings(alias, alias.evaluated_alias or alias.evaluated_name)
        uses = {access.node for binding in bindings for access in binding.references}
        return bool(uses) and uses <= self._replaced

    def _bindings(self, place: cst.CSTNode, name: str) -> list[BaseAssignment]:
        scope = self._scopes.get(place)
        return list(scope[name]) if scope else []


def _is_dotted_name(node: cst.BaseExpression) -> bool:
    """LibCST would also give `f().g` and `f[0].g` the name `f.g`."""
    while isinstance(node, cst.Attribute):
        node = node.value
    return isinstance(node, cst.Name)


def _imports(binding: BaseAssignment, name: str, statements: Sequence[cst.ImportFrom]) -> bool:
    """Whether `binding` is just `name`, imported from the module that `statements` import from."""
    node = getattr(binding, "node", None)
    if not isinstance(node, cst.ImportFrom) or not node.module:
        return False
    same_module = all(each.module and each.module.deep_equals(node.module) for each in statements)
    meanings = binding.get_qualified_names_for(name)
    return same_module and all(each.name.endswith(f".{name}") for each in meanings)
