"""The names that programs depend on, read from the installed envaudit as plain data."""

import inspect

import click

import envaudit
from envaudit.cli import envaudit as command_line
from envaudit.knowledge.catalogue import all_rules


def commands():
    """The options and arguments of each command, by each of their spellings."""
    context = click.Context(command_line)
    named = {
        name: command_line.get_command(context, name)
        for name in command_line.list_commands(context)
    }
    return {name: _parameters(command) for name, command in {"": command_line, **named}.items()}


def functions():
    """The arguments of each public function, in order."""
    public = {name: getattr(envaudit, name) for name in envaudit.__all__}
    return {
        name: [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(function).parameters.values()
        ]
        for name, function in public.items()
        if inspect.isfunction(function)
    }


def describe():
    return {
        "commands": commands(),
        "functions": functions(),
        "names": sorted(envaudit.__all__),
        "rules": sorted(all_rules()),
    }


def _parameters(command):
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    spelled = {f"argument {n}": p for n, p in enumerate(arguments, 1)}
    spelled |= {name: p for p in command.params if p not in arguments for name in p.opts}
    return {
        name: {
            "values": 0 if getattr(p, "is_flag", False) else p.nargs,
            "repeatable": p.multiple,
            "required": p.required,
            "choices": list(getattr(p.type, "choices", ())),
            "default": p.default if isinstance(p.default, str | int | float) else None,
            "variable": p.envvar,
        }
        for name, p in spelled.items()
    }
