"""Gives a function or class from a script or a notebook a name that a spec can hold.

Its source becomes a small module, together with the imports, constants and helpers that it uses. A pickle would
take more kinds of value, but it changes with line numbers and with Python's version. A run could then not tell an
edit from a rerun, nor go to a cluster.
"""

import ast
import builtins
import contextlib
import functools
import inspect
import re
import symtable
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from grpo.env.user_code.imports import local_imports, module_files
from grpo.spec import SpecError

_PUT_IN_A_FILE = "define it in a .py file, and import it from there"


def reference_to(code: Any, field: str, base: Path, files: dict[str, str]) -> str:
    """Returns a name like `file.py:function`, and adds the files that this needs to `files`."""
    module = _Module(field, base, files)
    if _home_of(code):
        module.carry(code.__module__)
        return f"{code.__module__}:{code.__name__}"
    name = getattr(getattr(code, "func", code), "__name__", "")
    name = name if name.isidentifier() else "reward"
    module.define(name if not isinstance(code, functools.partial) else f"{name}_with_arguments", code)
    name, text = module.last, "\n\n".join(module.statements) + "\n"
    file = next(each for n in range(1, 10**6) if files.get(each := f"code_{name}_{n}.py", text) == text)
    files[file] = text
    return f"{file}:{name}"


def _home_of(value: Any) -> ModuleType | None:
    """Returns the module from which another process can import the function or class, if there is one."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    is_there = module and getattr(module, getattr(value, "__name__", ""), None) is value
    return module if is_there and getattr(module, "__name__", "") != "__main__" else None


class _Module:
    def __init__(self, field: str, base: Path, files: dict[str, str]) -> None:
        self._field, self._base, self._files = field, base, files
        self._defined: dict[str, Any] = {}
        self.statements: list[str] = []
        self.last = ""

    def define(self, name: str, value: Any) -> None:
        if name in self._defined:
            if self._defined[name] is not value:
                raise SpecError(f"{self._field}: uses two different things called {name}; {_PUT_IN_A_FILE}")
            return
        self._defined[name] = value
        if isinstance(value, ModuleType):
            self.carry(value.__name__)
            self.statements.append(f"import {value.__name__} as {name}")
        elif _home_of(value):
            self.carry(value.__module__)
            self.statements.append(f"from {value.__module__} import {value.__name__} as {name}")
        elif inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)):
            self._define_from_source(name, value)
        else:
            self.statements.append(f"{name} = {self._expression(name, value)}")
        self.last = name

    def carry(self, name: str) -> None:
        """Takes along a module that is neither installed nor in the run's folder, with what it imports."""
        file = getattr(sys.modules.get(name), "__file__", None)
        if not file or name.partition(".")[0] == "grpo" or module_files(name, [self._base]):
            return
        path, libraries = (
            Path(file).resolve(),
            (sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib")),
        )
        if {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, libraries)):
            return
        root = path.parents[name.count(".") + (path.name == "__init__.py")]
        for each in local_imports(module_files(name, [root]), [root]).files:
            try:
                self._files[each.relative_to(root).as_posix()] = each.read_text(encoding="utf-8")
            except ValueError:
                raise SpecError(
                    f"{self._field}: cannot take {each} along; install it, or set `base`"
                ) from None

    def _define_from_source(self, name: str, value: Any) -> None:
        inner = inspect.unwrap(value)
        try:
            source = _source_of(inner)
        except (OSError, SyntaxError, TypeError):
            raise SpecError(
                f"{self._field}: the source of {name} cannot be found; {_PUT_IN_A_FILE}"
            ) from None
        own = inner.__name__
        if own == "<lambda>":
            source, own = f"{name} = {source}", name
        elif own != name and own in self._defined and self._defined[own] is not value:
            raise SpecError(f"{self._field}: uses two different things called {own}; {_PUT_IN_A_FILE}")
        self._defined[own], visible = value, _visible_to(inner)
        for used in dict.fromkeys(_global_names(symtable.symtable(source, name, "exec"))):
            if used in visible and used != own and getattr(builtins, used, self) is not visible[used]:
                self.define(used, visible[used])
                self._import_submodules(used, visible[used], source)
        self.statements.append(source if own == name else f"{source}\n{name} = {own}")
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(inner, kind, None):
                restored = self._expression(f"a default of {name}", defaults)
                self.statements.append(f"__import__('inspect').unwrap({name}).{kind} = {restored}")

    def _import_submodules(self, name: str, value: Any, source: str) -> None:
        """`import xml.dom` binds only `xml`, which a new process would import without `dom`."""
        for path in re.findall(rf"\b{name}((?:\.\w+)+)", source) if isinstance(value, ModuleType) else ():
            parts = (value.__name__ + path).split(".")
            dotted = [".".join(parts[:end]) for end in range(len(parts), value.__name__.count(".") + 1, -1)]
            for each in [each for each in dotted if each in sys.modules][:1]:
                self.carry(each)
                self.statements.append(f"__import__({each!r})")

    def _expression(self, name: str, value: Any) -> str:
        """Returns source that makes the value again, and is the same in every process."""
        kind, inner = type(value), functools.partial(self._expression, name)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if kind is float:
            return f"float({str(value)!r})"
        if kind in (list, tuple, set, frozenset):
            items = list(map(inner, value))
            return f"{kind.__name__}([{', '.join(items if kind in (list, tuple) else sorted(items))}])"
        if kind is dict:
            return "{" + ", ".join(f"{inner(key)}: {inner(each)}" for key, each in value.items()) + "}"
        if kind is re.Pattern:
            return f"__import__('re').compile({value.pattern!r}, {value.flags})"
        if isinstance(value, PurePath):
            return f"__import__('pathlib').Path({str(value)!r})"
        if kind is functools.partial:
            arguments = f"{inner(value.func)}, *{inner(value.args)}, **{inner(value.keywords)}"
            return f"__import__('functools').partial({arguments})"
        if inspect.isroutine(value) or inspect.isclass(value):
            if inspect.ismethod(value) and not _home_of(value):
                raise SpecError(
                    f"{self._field}: {name} is a method of an object that cannot go to another process"
                )
            own = value.__name__ if value.__name__.isidentifier() else f"_lambda_{len(self._defined)}"
            self.define(own, value)
            return str(own)
        raise SpecError(
            f"{self._field}: uses {name}, which holds a {kind.__name__} that cannot go to another process; "
            f"make it within the function, or {_PUT_IN_A_FILE}"
        )


def _source_of(value: Any) -> str:
    if value.__name__ != "<lambda>":
        # Dedenting would change a string of several lines, and so the definition is parsed where it stands.
        source = inspect.getsource(value)
        indented = source[0].isspace()
        tree: Any = ast.parse(f"if True:\n{source}" if indented else source)
        return _without_defaults(tree.body[0].body[0] if indented else tree.body[0])
    lines, _ = inspect.findsource(value)
    found = {
        _without_defaults(node)
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.Lambda) and node.lineno == value.__code__.co_firstlineno
    }
    if len(found) != 1:
        raise OSError("several lambdas start on one line")
    return found.pop()


def _without_defaults(node: Any) -> str:
    """A default was computed when the function was defined, and its source may give another value now."""
    if not isinstance(node, ast.ClassDef):
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    return ast.unparse(node)


def _visible_to(value: Any) -> dict[str, Any]:
    """Returns the values that the names in a function or class stand for."""
    functions = (
        [each for each in vars(value).values() if inspect.isfunction(each)]
        if inspect.isclass(value)
        else [value]
    )
    visible = dict(vars(sys.modules[value.__module__])) if inspect.isclass(value) else dict(value.__globals__)
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is empty.
                visible[name] = cell.cell_contents
    return visible


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _global_names(child)
