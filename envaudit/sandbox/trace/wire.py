"""The fields that we read of gVisor's protobuf messages (`pkg/sentry/seccheck/points`)."""

from enum import IntEnum
from functools import cache
from typing import Any

HANDSHAKE = b"\x08\x01"  # Handshake{version: 1}


class MessageType(IntEnum):
    CLONE = 2
    EXEC = 3
    TASK_EXIT = 5
    RAW = 6
    OPEN = 7
    READ = 9
    CONNECT = 10
    EXECVE = 11
    SOCKET = 12
    CHDIR = 13
    BIND = 24
    WRITE = 34


_SYSCALL = {"context": (1, "Context"), "exit": (2, "Exit")}
_ON_FILE = _SYSCALL | {"fd": (4, "int64"), "fd_path": (5, "bytes")}
_ON_SOCKET = _SYSCALL | {"fd": (4, "int64"), "address": (6, "bytes")}

# Strings are declared as bytes, so that no content can make a message undecodable.
_FIELDS: dict[str, dict[str, tuple[int, str]]] = {
    "Context": {"tid": (2, "int32"), "pid": (4, "int32"), "cwd": (8, "bytes")},
    "Exit": {"result": (1, "int64"), "errno": (2, "int64")},
    "CLONE": {"context": (1, "Context"), "tid": (3, "int32"), "pid": (4, "int32")},
    "EXEC": {"context": (1, "Context"), "path": (2, "bytes"), "argv": (3, "repeated bytes")},
    "TASK_EXIT": {"context": (1, "Context")},
    "RAW": _SYSCALL
    | {"number": (4, "uint64")}
    | {f"arg{position}": (4 + position, "uint64") for position in range(1, 7)},
    "OPEN": _ON_FILE | {"path": (6, "bytes"), "flags": (7, "uint32")},
    "READ": _ON_FILE,
    "WRITE": _ON_FILE,
    "CONNECT": _ON_SOCKET,
    "BIND": _ON_SOCKET,
    "EXECVE": _ON_FILE | {"path": (6, "bytes"), "argv": (7, "repeated bytes")},
    "SOCKET": _SYSCALL | {"domain": (4, "int32"), "type": (5, "int32")},
    "CHDIR": _SYSCALL | {"path": (6, "bytes")},
}


@cache
def message_classes() -> dict[int, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # Slow.

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="points.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            repeated, _, kind = declared.rpartition(" ")
            added = message.field.add(name=field_name, number=number)
            added.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _FIELDS:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        kind.value: message_factory.GetMessageClass(pool.FindMessageTypeByName(kind.name))
        for kind in MessageType
    }
