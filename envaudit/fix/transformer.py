"""Applying the rewrites to a syntax tree."""

import re

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from envaudit.fix.names import Names
from envaudit.fix.rewrites import REWRITES, Context, Outcome
from envaudit.fix.source import FixedSource, Remark, UnfixableError

_DEFINES_YAML_TAGS = re.compile(rb"\b(?:add_(?:multi_)?constructor|YAMLObject)\b")


def transform(content: bytes, *, assume_literals: bool) -> FixedSource:
    try:
        module = cst.parse_module(content)
    except cst.ParserSyntaxError as error:
        raise UnfixableError(f"It does not parse, near line {error.editor_line}.") from error
    except (SyntaxError, ValueError, LookupError, cst.CSTValidationError) as error:
        raise UnfixableError(f"It does not parse: {error}.") from error
    wrapper = MetadataWrapper(module, unsafe_skip_copy=True)
    names = Names(wrapper)
    rewriter = _Rewriter(Context(names, assume_literals, bool(_DEFINES_YAML_TAGS.search(content))))
    # Once to learn which imports the new calls need, which come earlier in the file.
    wrapper.visit(rewriter)
    remarks = tuple(sorted(rewriter.remarks, key=lambda remark: remark.line))
    if not any(remark.rewritten for remark in remarks):
        return FixedSource(content, remarks)
    if module.bytes != content:
        raise UnfixableError("Rewriting it would also change its layout or line endings.")
    return FixedSource(names.with_modules(wrapper.visit(rewriter)).bytes, remarks, module.encoding)


class _Rewriter(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.remarks: list[Remark] = []

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        meanings = self._context.names.meanings(original_node.func)
        risky = sorted(meanings & REWRITES.keys())
        if not risky:
            return updated_node
        name = risky[0]
        if len(meanings) > 1:
            outcome: Outcome | None = Outcome(None, "Its name can also mean something else.")
        else:
            outcome = REWRITES[name](name, original_node, updated_node, self._context)
        if outcome is None:
            return updated_node
        line = self.get_metadata(PositionProvider, original_node).start.line
        api = name.removeprefix("builtins.")
        self.remarks.append(Remark(line, api, outcome.call is not None, outcome.remark))
        return outcome.call or updated_node

    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        return self._context.names.with_imports(original_node, updated_node)
