"""The pages of `--help`. typer's own show Python's types, in ways that change with its version."""

import functools
import inspect
from collections import defaultdict
from typing import Any

from typer.core import TyperGroup


def _value_of(option: Any) -> str:
    """What stands for its value."""
    kind = getattr(option, "type_descriptor", None) or option.type
    if choices := getattr(kind, "choices", None):
        return option.metavar or "|".join(str(getattr(each, "value", each)) for each in choices)
    return option.metavar or ("N" if type(option.default) is int else option.name.upper())


def _name_of(argument: Any) -> str:
    name = argument.name.upper() + "..." * (argument.nargs != 1)
    return argument.metavar or (name if argument.required else f"[{name}]")


def _usage(command: Any, context: Any) -> list[str]:
    arguments = [_name_of(p) for p in command.params if p.param_type_name == "argument"]
    return ["[OPTIONS]", *arguments, *["COMMAND ..."] * isinstance(command, TyperGroup)]


def _row(parameter: Any) -> tuple[str, str]:
    text, default = parameter.help or "", parameter.default
    if parameter.param_type_name == "argument":
        name = _name_of(parameter)
    elif parameter.is_flag:
        sides = [", ".join(sorted(s, key=len)) for s in (parameter.opts, parameter.secondary_opts)]
        name = " | ".join(filter(None, sides))
        default = parameter.secondary_opts and sides[not default]
    else:
        name = f"{', '.join(sorted(parameter.opts, key=len))} {_value_of(parameter)}"
    return name, f"{text} Without it, {default}.".strip() if default else text


def _page(command: Any, context: Any, formatter: Any) -> None:
    command.format_usage(context, formatter)
    formatter.write_paragraph()
    formatter.write_text(inspect.cleandoc(command.help or ""))
    sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Commands=[], Arguments=[])
    for name, each in getattr(command, "commands", {}).items():
        sections["Commands"].append((name, " ".join((each.help or "").split()).split(". ")[0]))
    sections["Commands"] = [(name, f"{text.rstrip('.')}.") for name, text in sections["Commands"]]
    for each in command.get_params(context):
        is_option = each.param_type_name == "option"
        if is_option or each.help:
            title = getattr(each, "rich_help_panel", None) or "Options"
            sections[title if is_option else "Arguments"].append(_row(each))
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)


def _give_pages(command: Any) -> None:
    command.format_help = functools.partial(_page, command)
    command.collect_usage_pieces = functools.partial(_usage, command)
    for each in getattr(command, "commands", {}).values():
        _give_pages(each)


class Commands(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        _give_pages(self)
