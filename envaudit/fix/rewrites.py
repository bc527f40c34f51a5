"""The safe equivalent of each risky call, and the pass that puts it in a syntax tree."""

import ast
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider

from envaudit.fix import CallRemark, FixedSource, UnfixableError
from envaudit.fix.names import ModuleScope


@dataclass(frozen=True)
class FileContext:
    names: ModuleScope
    assume_literals: bool
    defines_yaml_tags: bool


@dataclass(frozen=True)
class Proposal:
    """What a rewrite makes of one risky call."""

    call: cst.Call | None
    """The new call, or None if it is left alone."""
    remark: str
    """Where behaviour may differ, or why it was left alone."""


Rewrite = Callable[[str, cst.Call, cst.Call, FileContext], Proposal | None]
"""Takes the dotted name, the call as it was parsed, and the call with its arguments rewritten.
Gives None if the call is fine."""

_DEFINES_YAML_TAGS = re.compile(rb"\b(?:add_(?:multi_)?constructor|YAMLObject)\b")
_SAFE_LOADERS = {"SafeLoader", "CSafeLoader", "BaseLoader", "CBaseLoader"}
_UNSAFE_LOADERS = {
    "Loader",
    "CLoader",
    "UnsafeLoader",
    "CUnsafeLoader",
    "FullLoader",
    "CFullLoader",
}
_UNPACKED = Proposal(None, "Its arguments are unpacked, so it is not known what they choose.")
_NAME_TAKEN = Proposal(None, "The name of the safe function means something else here.")


def transform(content: bytes, *, assume_literals: bool) -> FixedSource:
    try:
        module = cst.parse_module(content)
    except cst.ParserSyntaxError as error:
        raise UnfixableError(f"It does not parse, near line {error.editor_line}.") from error
    except (SyntaxError, ValueError, LookupError, cst.CSTValidationError) as error:
        raise UnfixableError(f"It does not parse: {error}.") from error
    wrapper = MetadataWrapper(module, unsafe_skip_copy=True)
    names = ModuleScope(wrapper)
    rewriter = _Rewriter(
        FileContext(names, assume_literals, bool(_DEFINES_YAML_TAGS.search(content)))
    )
    # Imports come before the calls, so a first pass learns which of them the new calls need.
    wrapper.visit(rewriter)
    remarks = tuple(sorted(rewriter.remarks, key=lambda remark: remark.line))
    if not any(remark.rewritten for remark in remarks):
        return FixedSource(content, remarks)
    if module.bytes != content:
        raise UnfixableError("Rewriting it would also change its layout or line endings.")
    return FixedSource(names.with_modules(wrapper.visit(rewriter)).bytes, remarks, module.encoding)


class _Rewriter(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, context: FileContext) -> None:
        super().__init__()
        self._context = context
        self.remarks: list[CallRemark] = []

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        meanings = self._context.names.meanings(original_node.func)
        risky = sorted(meanings & _REWRITES.keys())
        if not risky:
            return updated_node
        name = risky[0]
        if len(meanings) > 1:
            outcome: Proposal | None = Proposal(None, "Its name can also mean something else.")
        else:
            outcome = _REWRITES[name](name, original_node, updated_node, self._context)
        if outcome is None:
            return updated_node
        line = self.get_metadata(PositionProvider, original_node).start.line
        api = name.removeprefix("builtins.")
        self.remarks.append(CallRemark(line, api, outcome.call is not None, outcome.remark))
        return outcome.call or updated_node

    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        return self._context.names.with_imports(original_node, updated_node)


def _yaml_load(
    name: str, original: cst.Call, call: cst.Call, context: FileContext
) -> Proposal | None:
    loader = _argument(original, "Loader", position=1)
    if loader is not None:
        meanings = context.names.meanings(original.args[loader].value)
        kinds = {each.rpartition(".")[2] if each.startswith("yaml.") else "" for each in meanings}
        if kinds and kinds <= _SAFE_LOADERS:
            return None
        if not kinds or not kinds <= _UNSAFE_LOADERS | _SAFE_LOADERS:
            return Proposal(None, "It uses a loader of its own. Base that on yaml.SafeLoader.")
    if any(argument.star for argument in call.args):
        return _UNPACKED
    if context.defines_yaml_tags:
        return Proposal(None, "This file defines YAML tags. Register them with yaml.SafeLoader.")
    if loader is not None and m.findall(call.args[loader], m.Comment()):
        return Proposal(None, "A comment on its loader would be lost. Use yaml.safe_load by hand.")
    safe_name = "safe_load_all" if name.endswith("_all") else "safe_load"
    if (function := context.names.sibling(original.func, safe_name)) is None:
        return _NAME_TAKEN
    call = call if loader is None else _without_argument(call, loader)
    remark = "YAML with Python tags, such as !!python/tuple, or with custom tags will be refused."
    return Proposal(call.with_changes(func=function), remark)


def _torch_load(
    name: str, original: cst.Call, call: cst.Call, context: FileContext
) -> Proposal | None:
    flag = _argument(call, "weights_only")
    if flag is not None and m.matches(call.args[flag].value, m.Name("True")):
        return None
    if any(argument.star for argument in call.args):
        return _UNPACKED
    if _argument(call, "pickle_module", position=2) is not None:
        return Proposal(None, "It names a pickle module, which torch refuses with weights_only.")
    if flag is None:
        call = _with_argument(call, "weights_only", cst.Name("True"))
    elif m.matches(call.args[flag].value, m.Name("False") | m.Name("None")):
        call = call.with_deep_changes(call.args[flag], value=cst.Name("True"))
    else:
        return Proposal(None, "weights_only is chosen at run time. Make it True.")
    remark = (
        "Only tensors and plain containers will load: for a whole model, save its state_dict. "
        "Keep torch up to date, because flaws in older versions let a file run code even so."
    )
    return Proposal(call, remark)


def _eval(name: str, original: cst.Call, call: cst.Call, context: FileContext) -> Proposal | None:
    if len(call.args) != 1 or call.args[0].star or call.args[0].keyword:
        return Proposal(None, "It is given more than the text, so it may use names.")
    text = _constant_text(context.names.value_of(original.args[0].value))
    if text is not None and not _is_literal(text):
        return Proposal(None, "Its text is not a literal. Write the expression as code.")
    if text is None and not context.assume_literals:
        return Proposal(
            None, "Its text is not a constant. If it is only data, pass --assume-literals."
        )
    if (function := context.names.standard(original, "ast", "literal_eval")) is None:
        return _NAME_TAKEN
    remark = "Text with names, arithmetic or calls in it will raise ValueError."
    return Proposal(call.with_changes(func=function), "" if text is not None else remark)


_REWRITES: dict[str, Rewrite] = {
    "builtins.eval": _eval,
    "torch.load": _torch_load,
    "torch.serialization.load": _torch_load,
    "yaml.load": _yaml_load,
    "yaml.load_all": _yaml_load,
    "yaml.full_load": _yaml_load,
    "yaml.full_load_all": _yaml_load,
    "yaml.unsafe_load": _yaml_load,
    "yaml.unsafe_load_all": _yaml_load,
}


def _constant_text(node: cst.BaseExpression) -> str | bytes | None:
    is_string = isinstance(node, cst.SimpleString | cst.ConcatenatedString)
    return getattr(node, "evaluated_value", None) if is_string else None


def _is_literal(text: str | bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.literal_eval(text)  # type: ignore[arg-type]  # Bytes raise ValueError.
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return False
    return True


def _argument(call: cst.Call, keyword: str, position: int | None = None) -> int | None:
    """The index of the argument that is given by this keyword or at this position."""
    for index, argument in enumerate(call.args):
        if argument.keyword.value == keyword if argument.keyword else index == position:
            return None if argument.star else index
    return None


def _without_argument(call: cst.Call, index: int) -> cst.Call:
    arguments = list(call.args)
    removed = arguments.pop(index)
    if arguments and index == len(arguments) and not m.findall(arguments[-1], m.Comment()):
        # The new last argument closes the call in the way that the old one did.
        arguments[-1] = arguments[-1].with_changes(
            comma=removed.comma, whitespace_after_arg=removed.whitespace_after_arg
        )
    return call.with_changes(args=arguments)


def _with_argument(call: cst.Call, keyword: str, value: cst.BaseExpression) -> cst.Call:
    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    new = cst.Arg(value, keyword=cst.Name(keyword), equal=tight)
    if not call.args:
        return call.with_changes(args=[new])
    *earlier, last = call.args
    comma = last.comma if isinstance(last.comma, cst.Comma) else None
    closing = comma.whitespace_after if comma else last.whitespace_after_arg
    opening = call.whitespace_before_args
    separator: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(closing, cst.ParenthesizedWhitespace) and isinstance(
        opening, cst.ParenthesizedWhitespace
    ):
        # The call is spread over lines: start another, and leave a comment with its argument.
        separator = closing.with_changes(last_line=opening.last_line)
        closing = closing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    if comma:
        new = new.with_changes(comma=comma.with_changes(whitespace_after=closing))
    else:
        new = new.with_changes(whitespace_after_arg=closing)
    last = last.with_changes(
        comma=cst.Comma(whitespace_after=separator), whitespace_after_arg=cst.SimpleWhitespace("")
    )
    return call.with_changes(args=[*earlier, last, new])
