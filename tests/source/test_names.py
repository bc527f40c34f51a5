"""Every way of spelling a dangerous call is caught, by envaudit's own rules."""

import pytest

from tests.source.cases import in_step, own, report_of

SYSTEM = {
    "module alias": "import os as o\no.system('echo')",
    "function alias": "from os import system as run\nrun('echo')",
    "star import": "from os import *\nsystem('echo')",
    "star import over a def": "def system(x): pass\nfrom os import *\nsystem('echo')",
    "platform module": "import posix\nposix.system('echo')",
    "submodule import": "import os.path\nos.system('echo')",
    "variable": "import os\nrun = os.system\nrun('echo')",
    "module in a variable": "import os\nm = os\nn = m\nn.system('echo')",
    "long chain": "import os\nv0 = os\n"
    + "".join(f"v{i + 1} = v{i}\n" for i in range(900))
    + "def f():\n    v900.system('echo')",
    "unpacking": "import os\na, (b, c) = 1, (os, 2)\nb.system('echo')",
    "walrus": "import os\n(m := os).system('echo')",
    "conditional": "import os, math\n(math if input() else os).system('echo')",
    "list": "import os\n[os][0].system('echo')",
    "appended": "import os\nrow = []\nrow.append(os)\nrow[0].system('echo')",
    "dictionary": "import os\ntools = {'a': os}\ntools.get('a').system('echo')",
    "loop": "import os\nfor m in (os,):\n    m.system('echo')",
    "later in a loop": "import os\nm = None\nwhile input():\n    m and m.system('echo')\n"
    "    m = os",
    "match": "import os\nmatch os:\n    case m:\n        m.system('echo')",
    "attribute": "import os\nclass A:\n    def a(self): self.m = os\n"
    "    def b(self): self.m.system('e')",
    "class attribute": "import os\nclass A:\n    m = os\nA.m.system('echo')",
    "attribute set outside": "import os\nclass A: pass\na = A()\na.m = os\na.m.system('echo')",
    "attribute of a function": "import os\ndef a(): pass\na.m = os\na.m.system('echo')",
    "property": "import os\nclass A:\n    @property\n    def m(self): return os\nA().m.system('e')",
    "default": "import os\ndef f(run=os.system):\n    run('echo')",
    "parameter": "import os\ndef f(m):\n    m.system('echo')\nf(os)",
    "returned": "import os\ndef f():\n    return os\nf().system('echo')",
    "yielded": "import os\ndef f():\n    yield os\nnext(f()).system('echo')",
    "identity": "import os\n(lambda m: m)(os).system('echo')",
    "global": "def f():\n    global m\n    import os as m\ndef g():\n    m.system('echo')",
    "closure": "def f():\n    import os as m\n    return lambda: m.system('echo')",
    "mapped": "import os\nlist(map(os.system, ['echo']))",
    "partial": "import os, functools\nfunctools.partial(os.system, 'echo')()",
    "thread": "import os, threading\nthreading.Thread(target=os.system, args=('echo',)).start()",
    "handed on": "import os, atexit\natexit.register(os.system, 'echo')",
    "sort key": "import os\nsorted(['echo'], key=os.system)",
    "reduce": "import os\nclass A:\n    def __reduce__(self): return os.system, ('echo',)",
    "decorator": "import os\n@os.system\n@(lambda f: 'echo')\ndef f(): pass",
    "annotation": "import os\ndef f(x: os.system('echo')): pass",
    "read from an annotation": "import os\ndef f(x: os.system): pass\nf.__annotations__['x']('e')",
    "f-string": "import os\nf\"{os.system('echo')}\"",
    "through a module": "import random\nrandom._os.system('echo')",
    "imported from another module": "from shutil import os as m\nm.system('echo')",
    "__call__": "import os\nos.system.__call__('echo')",
    "getattr": "import os\ngetattr(os, 'sys' + 'tem')('echo')",
    "getattr, built up": "import os\nn = 'sys'\nn += 'tem'\ngetattr(os, n)('echo')",
    "getattr, reversed": "import os\ngetattr(os, 'metsys'[::-1])('echo')",
    "getattr, formatted": "import os\ngetattr(os, '%s{}'.format('tem') % 'sys')('echo')",
    "getattr, renamed": "import os\npick = getattr\npick(os, 'system')('echo')",
    "getattr, stored": "import os\nrun = getattr(os, 'system')",
    "__dict__": "import os\nos.__dict__['system']('echo')",
    "vars": "import os\nvars(os).get('system')('echo')",
    "__getattribute__": "import os\nos.__getattribute__('system')('echo')",
    "__import__": "__import__('o' + 's').system('echo')",
    "__import__ of codes": "__import__(''.join(map(chr, [111, 115]))).system('echo')",
    "import_module": "import importlib\nimportlib.import_module(f\"{'o'}s\").system('echo')",
    "unknown module": "import importlib\ndef f(n):\n    importlib.import_module(n).system('echo')",
    "sys.modules": "import sys\nsys.modules['os'].system('echo')",
    "sys.modules, renamed": "from sys import modules as m\nm.get('os').system('echo')",
    "globals": "import os\nglobals()['os'].system('echo')",
    "__globals__": "def f(g):\n    g.__globals__['os'].system('echo')",
    "__builtins__": "__builtins__['__import__']('os').system('echo')",
    "__self__": "print.__self__.__import__('os').system('echo')",
    "locate": "import pydoc\npydoc.locate('os.system')('echo')",
    "own registry": """
        import importlib
        def load(path):
            module, name = path.split(':')
            return getattr(importlib.import_module(module), name)
        load('os:system')('echo')
    """,
    "own decoder": "import codecs\nd = lambda s: codecs.decode(s, 'rot13')\n"
    "getattr(__import__(d('bf')), d('flfgrz'))('echo')",
    "imported, then picked": "from os import system\ndef f(n): globals()[n]('echo')",
    "string annotation": "def f(a: '__import__(\"os\").system(1)'): pass",
    "context manager": "import os\nclass C:\n    def __enter__(s): return os\n"
    "with C() as m: m.system('echo')",
    "wide letters": "import os\nos.\uff53ystem('echo')",
    "re-export": {
        "pkg/__init__.py": "from .env import *",
        "pkg/tools.py": "import os as helper",
        "pkg/middle.py": "from .tools import *",
        "pkg/env.py": "from . import middle\nmiddle.helper.system('echo')",
    },
    "passed to another module": {
        "a.py": "import os, b\nb.use(os)",
        "b.py": "def use(m):\n    m.system('echo')",
    },
    "module of the same name": {
        "os.py": "def system(x): pass",
        "a.py": "import os\nos.system('e')",
    },
}

EVAL = {
    "used before it is hidden": "eval('1')\ndef eval(x): pass",
    "called before it is hidden": "def f(): eval('1')\nf()\neval = print",
    "hidden on one branch": "if input():\n    eval = print\neval('1')",
    "hidden, then deleted": "eval = print\ndel eval\neval('1')",
    "hidden in another function": "def f(eval): pass\ndef g(): eval('1')",
    "hidden in a class": "class A:\n    def eval(self): pass\n    def f(self): eval('1')",
    "hidden in a comprehension": "[eval for eval in (1,)]\neval('1')",
    "only annotated": "eval: int\neval('1')",
    "hidden by itself": "def f(eval=eval): eval('1')",
    "from builtins": "import builtins as b\nb.eval('1')",
}

UNRESOLVED = {
    "getattr": "import os\ndef f(n): getattr(os, n)()",
    "getattr, returned": "import subprocess\ndef f(n): return getattr(subprocess, n)",
    "__dict__": "import builtins\ndef f(n): builtins.__dict__[n]()",
    "__dict__, returned": "import os\ndef f(n): return os.__dict__[n]",
    "search": "import os\nfor n, f in vars(os).items():\n    if hash(n) == 1: f('echo')",
    "attrgetter": "import os, operator\noperator.attrgetter('system')(os)('echo')",
    "methodcaller": "import operator\noperator.methodcaller('system', 'echo')(__import__('os'))",
    "namespace": "import os, types\ntypes.SimpleNamespace(m=os).m.system('echo')",
    "getmembers": "import os, inspect\ndict(inspect.getmembers(os))['system']('echo')",
    "setattr": "import os\ndef f(a): setattr(a, 'm', os)",
    "any loaded module": "import sys\ndef f(a, b): getattr(sys.modules[a], b)('echo')",
    "attrgetter, through a module": "import operator, shutil\noperator.attrgetter('os.system')",
    "subclasses": "[c for c in object.__subclasses__()]",
}


@pytest.mark.parametrize("code", SYSTEM.values(), ids=SYSTEM)
def test_os_system_is_found(tmp_path, code):
    report = report_of(tmp_path, code)
    assert "os.system" in [finding.api for finding in own(report, "process-start")]
    assert not report.gaps


@pytest.mark.parametrize("code", EVAL.values(), ids=EVAL)
def test_shadowing_does_not_hide_a_builtin(tmp_path, code):
    assert [f.api for f in own(report_of(tmp_path, code), "code-execution")] == ["builtins.eval"]


@pytest.mark.parametrize("code", UNRESOLVED.values(), ids=UNRESOLVED)
def test_a_lookup_that_cannot_be_resolved_is_a_finding(tmp_path, code):
    assert own(report_of(tmp_path, code), "unresolved-lookup")


def test_a_call_through_an_alias_is_reported_once_at_the_call(tmp_path):
    found = own(report_of(tmp_path, "import os\nrun = os.system\n\nrun('echo')"))
    assert [(finding.line, finding.targets) for finding in found] == [(4, ("echo",))]


@pytest.mark.parametrize(
    ("code", "capability"),
    [
        ("import pickle\nclass Own(pickle.Unpickler): pass", "deserialize"),
        ("import socketserver\nclass Own(socketserver.TCPServer): pass", "network"),
        ("from subprocess import Popen\nclass A(Popen): pass\nclass B(A): pass\nB('e')", "process"),
        ("from pathos.multiprocessing import ProcessingPool as Pool\nPool(2)", "process"),
        ("import docker\ndocker.from_env().images.pull('a')", "process"),
        ("import docker\ndocker.from_env().containers.run('a')", "process"),
        ("import pexpect\npexpect.spawn('prover')", "process"),
        ("import traci\ntraci.start(['sumo'])", "process"),
        ("import nltk\nnltk.download('words')", "network"),
        ("from openai import OpenAI\nOpenAI()", "network"),
        ("import socket\nsocket.socket()", "network"),
        ("import httpx\nasync def f(c: httpx.AsyncClient): await c.get('/')", "network"),
        ("from stable_baselines3 import PPO\nPPO.load('a.zip')", "deserialize"),
        ("import joblib\njoblib.load('a')", "deserialize"),
        ("import dill\ndill.loads(input())", "deserialize"),
        ("import marshal\nmarshal.loads(input())", "deserialize"),
        ("import pandas\npandas.read_pickle('a')", "deserialize"),
        ("import numpy\nnumpy.load('a', None, True)", "deserialize"),
        ("import numpy\nnumpy.load('a', **{'allow_pickle': True})", "deserialize"),
        ("import yaml\nyaml.load(input(), yaml.Loader)", "deserialize"),
        ("import sympy\nsympy.sympify(input())", "dynamic-code"),
        ("import ctypes\nctypes.cdll.LoadLibrary('libc.so.6')", "native"),
        ("from ctypes import *\nlibc = cdll.msvcrt", "native"),
        ("import sys\nsys.modules['socket'] = sys", "tampering"),
        ("import sys\nsys.meta_path.insert(0, None)", "tampering"),
        ("__builtins__['open'] = print", "tampering"),
        ("from gymnasium import Env\nEnv.step = print", "tampering"),
        ("def f(m): m.run('echo', shell=True)", "process"),
        ("def f(): pass\nf.__code__ = f.__code__.replace(co_names=())", "dynamic-code"),
        ("import builtins\nvars(builtins).update(open=print)", "tampering"),
        ("import sys\nsys._getframe(1).f_globals['reward'] = 1", "tampering"),
        ("import mmap\nmmap.mmap(-1, 4096, prot=7)", "native"),
        ("import shutil\nshutil.rmtree('/')", "filesystem"),
    ],
)
def test_libraries(tmp_path, code, capability):
    assert {finding.capability for finding in own(report_of(tmp_path, code))} == {capability}


@pytest.mark.parametrize(
    "code",
    [
        "import os\nJOBS = [os.system]\nif __name__ == '__main__':\n    JOBS[0]('echo')",
        "JOBS = [eval]\nJOBS[0]()",
        "import requests\nS = requests.Session()\nif __name__ == '__main__':\n    S.get('/')",
    ],
)
def test_a_call_that_needs_no_review_does_not_stand_for_its_callable(tmp_path, code):
    assert report_of(tmp_path, in_step("pass", code)).verdict == "review"


def test_a_harmless_call_does_not_stand_for_a_callable_that_is_given_away(tmp_path):
    code = "import atexit, os\nrun = os.system\nrun('echo')\natexit.register(run, input())"
    assert [(f.line, f.targets) for f in own(report_of(tmp_path, code))] == [
        (3, ("echo",)),
        (4, ()),
    ]


ESCAPED_CLIENT = """
import httpx
class Client:
    def backend(self): return httpx
def size(options): return options.get("size", 1)
"""
LOOKUP = "def setting(options, key): return options.get(key)\n"


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("", []),
        ("def fetch(thing): thing.get('http://127.0.0.1/a')", [6]),
        (LOOKUP * 2, [6, 7]),
        (LOOKUP * 9, [4]),
        (LOOKUP * 9 + "def fetch(thing): thing.get('http://127.0.0.1/a')", [4, 15]),
    ],
)
def test_a_module_used_as_a_value_does_not_make_every_get_a_finding(tmp_path, code, lines):
    findings = own(report_of(tmp_path, ESCAPED_CLIENT + code))
    assert [(f.rule, f.line) for f in findings] == [("network-access", line) for line in lines]


def test_a_new_get_reopens_the_finding_that_stands_for_them_all(tmp_path):
    [before], [after] = (own(report_of(tmp_path, ESCAPED_CLIENT + LOOKUP * n)) for n in (8, 9))
    assert before.fingerprint != after.fingerprint
