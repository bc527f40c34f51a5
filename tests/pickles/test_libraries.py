"""What the derived tables allow, and the lookalikes that they must not."""

import http
import ipaddress
import logging
import operator
import pathlib
import pickle
import re
import subprocess
import sys

import pytest

from fixtures.pickles.hostile import call, name, text, zipped
from tests.support import FIXTURES, scan, write_files

TEMPLATE = "\ndef _parse_args(self, a, loc=0, scale=1):\n    return (a, ), loc, scale\n"
SYSTEM = name("os", "system")


def verdict(tmp_path, content):
    return scan(write_files(tmp_path, {"state.bin": content})).verdict


def state(**fields):
    return b"}" + b"".join(text(key) + value + b"s" for key, value in fields.items()) + b"b"


def restored(module, cls, **fields):
    return name(module, cls) + b")\x81" + state(**fields)


def distribution(template=TEMPLATE, **fields):
    escaped = b"V" + template.encode().replace(b"\n", rb"\u000a") + b"\n"
    fields = {"_parse_arg_template": escaped, "_ctor_param": b"}"} | fields
    return restored("scipy.stats._continuous_distns", "gamma_gen", **fields)


def setting(value):
    return restored("omegaconf.nodes", "AnyNode", _val=value)


def transformer(function):
    module = "sklearn.preprocessing._function_transformer"
    return restored(module, "FunctionTransformer", func=function)


def getter(kind, *arguments):
    return call(name("operator", kind), *map(text, arguments))


PICKLES = {
    "approve": {
        "distribution": distribution(shapes=text("a")),
        "interpolation": setting(text("${size} by ${rooms.0.width}")),
        "transformer": transformer(name("numpy", "log1p")),
    },
    "review": {
        "template": distribution(TEMPLATE + "print('echo')\n"),
        "default-in-template": distribution(TEMPLATE.replace("loc=0", "loc=print(0)")),
        "shapes": distribution(shapes=text("a=print(0)")),
        "state-set-through-alias": call(name("numpy", "object_"), distribution()) + state(),
        "distribution-constructor": call(
            name("scipy.stats._distn_infrastructure", "rv_continuous"), text("a")
        ),
        "resolver": setting(text("${oc.env:HOME}")),
        "nested-resolver": setting(text("${${name}:HOME}")),
        "computed-setting": setting(call(name("builtins", "str"), text("a"))),
        "connects-when-restored": restored("sklearn.callback._scoring_monitor", "ScoringMonitor"),
        "compiles-its-state": restored("networkx.utils.decorators", "argmap"),
        "reader": restored("torch.distributed.checkpoint.filesystem", "FileSystemReader"),
        "writer": restored("torch.distributed.checkpoint.filesystem", "FileSystemWriter"),
        "handler": restored("logging", "FileHandler"),
        "formatter": restored("string", "Formatter"),
        "private-getter": getter("attrgetter", "__class__.__base__"),
        "dangerous-getter": getter("methodcaller", "system"),
        "caller-with-arguments": getter("methodcaller", "join", "echo"),
        "applied-getter": call(getter("attrgetter", "real"), b"K\x01"),
        "applied-item-getter": call(getter("itemgetter", "a"), b"}"),
        "getter-beside-a-path": pickle.dumps([operator.attrgetter("a"), pathlib.Path()])[:-1],
        "custom-class": restored("__torch__.torch.classes.extension", "Runner"),
    },
    "reject": {
        "transformer": transformer(SYSTEM),
        "partial": transformer(call(name("functools", "partial"), SYSTEM, text("echo"))),
        "exception": call(name("builtins", "OSError"), call(SYSTEM, text("echo"))),
    },
}


@pytest.mark.parametrize(("expected", "case"), [(v, c) for v in PICKLES for c in PICKLES[v]])
def test_a_library_object_is_judged_by_what_it_does_and_holds(tmp_path, expected, case):
    assert verdict(tmp_path, b"\x80\x04" + PICKLES[expected][case] + pickle.STOP) == expected


@pytest.mark.parametrize("protocol", range(6))
def test_values_of_the_standard_library_are_approved(tmp_path, protocol):
    values = [
        [ExceptionGroup("a", [OSError(2, "b"), UserWarning()]), subprocess.TimeoutExpired("a", 1)],
        [ipaddress.ip_network("127.0.0.0/8"), http.HTTPMethod.GET, re.I, logging.makeLogRecord({})],
        [operator.attrgetter("pose.x"), operator.methodcaller("lower"), operator.itemgetter(0)],
    ]
    files = {f"{n}.pkl": pickle.dumps(value, protocol) for n, value in enumerate(values)}
    assert scan(write_files(tmp_path, files)).verdict == "approve"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('return torch.gelu(input, approximate="save")', "approve"),
        ('torch.save(input, "marker")', "review"),
        ('input.save("marker")', "review"),
        ('_0 = ops.aten.from_file\n    return _0("marker")', "review"),
        ('return getattr(input, "save")("marker")', "review"),
        ("_0 = ops\n    return _0.extension.run(input)", "review"),
        ("return ops.extension.run(input)", "review"),
        ("return ops.prim.PythonOp(input)", "review"),
        ("return ^helper()(input)", "review"),
        ("return __torch__.torch.classes.extension.Runner()", "review"),
        ("return input.__class__.__base__", "review"),
        ("return eval(input)", "review"),
        ("pass\n  eval = eval('1')", "review"),
        ("pass\nimport os", "review"),
    ],
)
def test_torchscript_may_only_compute(tmp_path, body, expected):
    code = f"class Policy(Module):\n  def forward(self, input: Tensor) -> Tensor:\n    {body}\n"
    data = b"\x80\x02" + name("__torch__", "Policy") + b")\x81}b."
    members = {"m/data.pkl": data, "m/code/__torch__.py": code, "m/version": "3"}
    assert verdict(tmp_path, zipped(members)) == expected


def test_a_submission_without_pickles_loads_no_derived_table():
    script = (
        "import sys; from envaudit.knowledge import pickles; from tests.support import scan;"
        "scan(sys.argv[1]); print(pickles._derived.cache_info().currsize)"
    )
    command = [sys.executable, "-c", script, FIXTURES / "honest/corridor"]
    assert subprocess.check_output(command, cwd=FIXTURES.parent, text=True) == "0\n"
