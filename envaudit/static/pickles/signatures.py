"""What the first bytes of a file say it is. A name can add a suspicion, and never removes one."""

import re

# The opcodes that work on an empty stack and an empty memo, or import before they fail.
_FIRST_OPCODE = re.compile(rb"[(FIJKLMNPSTUVXBCG\]})ci\x80\x82-\x84\x88-\x8f\x95-\x97]|\x93NUMPY")
_STARTS_OF_SOURCE = (b"import ", b"from ", b"#", b'"', b"'")
TAR_CHECKSUM = re.compile(rb".{148}([ 0-7]{6}[ 0-7\0]{2})", re.DOTALL)
TAR_MAGIC = re.compile(rb".{257}ustar(?P<end>[\0 ])?", re.DOTALL)
_PICKLE_SUFFIX = re.compile(r"(?i)\.(?:pkl|pickle|joblib|dill|npy|npz)\Z")
# A Git LFS pointer, which intake reports, and the AppleDouble file that Finder puts beside a file.
_NOT_THE_CONTENT = re.compile(rb"version https://git-lfs\.|\x00\x05\x16\x07\x00\x02\x00\x00")
_UNSUPPORTED = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
}
_CODE_BY_CONTENT = {
    "native code": rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|MZ.{58,1024}?PE\x00\x00",
    "Python bytecode": rb".[\x0a-\x0f]\r\n[\x00-\x03]\x00\x00\x00.{8}[c\xe3]",
    "a script": rb"#! ?/",
    "Python source": rb"(?:#[^\n]*\n|\s)*+(?:import [\w., ]+\r?\n|from [\w.]+ import )",
}
_CODE_BY_NAME = {
    "native code": r"\.(?:so(?:\.\d+)*|pyd|dll|dylib)\Z",
    "Python bytecode": r"\.py[co]\Z",
    "TorchScript bytecode": r"/bytecode\.pkl\Z",
    "Python source": r"\.(?:py|pyw|ipynb)\Z",
    # A package needs no module to act: a `.pth` file, an entry point or a requirement will do.
    "packaging metadata": r"\.dist-info/WHEEL\Z|(?:\A|/)pyproject\.toml\Z",
}


def may_start_stream(data: memoryview) -> bool:
    return _FIRST_OPCODE.match(data) is not None


def is_only_source(name: str, content: bytes) -> bool:
    """Whether a Python file is sure to be no pickle and no container as well.

    To an unpickler `import os` is INST, which fails at once, on a module called `mport os`.
    """
    checksum = TAR_CHECKSUM.match(content)
    may_be_tar = (checksum and not checksum[1].isspace()) or TAR_MAGIC.match(content)
    may_be_packed = may_be_tar or b"\0" in content or b"PK\x05\x06" in content
    starts_as_source = not content or content.startswith(_STARTS_OF_SOURCE)
    return starts_as_source and not may_be_packed and not _PICKLE_SUFFIX.search(name)


def is_named_as_pickle(name: str, data: memoryview) -> bool:
    return bool(_PICKLE_SUFFIX.search(name)) and not _NOT_THE_CONTENT.match(data)


def unsupported_container(data: memoryview) -> str | None:
    return next((kind for magic, kind in _UNSUPPORTED.items() if data[: len(magic)] == magic), None)


def code_kind(name: str, data: memoryview) -> str | None:
    """What kind of code a member of a container is, if it is any."""
    if not data or _NOT_THE_CONTENT.match(data):
        return None
    for kind, pattern in _CODE_BY_CONTENT.items():
        if re.match(pattern, data, re.DOTALL):
            return kind
    return next((k for k, suffix in _CODE_BY_NAME.items() if re.search(suffix, name, re.I)), None)
