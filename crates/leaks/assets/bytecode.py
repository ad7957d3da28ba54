"""Prints `INDEX PATH` for each bytecode file that holds the code which only the fixed source has."""

import contextlib
import importlib.util
import json
import marshal
import sys
from types import CodeType


def shapes(code: CodeType) -> "set[object]":
    """Each function in the code, without its line numbers or file name."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    plain = [repr(constant) for constant in code.co_consts if not isinstance(constant, (CodeType, frozenset))]
    own: set[object] = {(code.co_name, code.co_code, code.co_names, tuple(plain))}
    return own.union(*map(shapes, inner))


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        sources, paths = json.load(file)
    novel = []
    for old, new in sources:
        versions: list[set[object]] = [set(), set()]
        for index, source in enumerate([old, new]):
            with contextlib.suppress(SyntaxError, ValueError):
                versions[index] = shapes(compile(source, "", "exec", dont_inherit=True))
        novel.append(versions[1] - versions[0])
    for path in paths:
        with contextlib.suppress(OSError, ValueError, EOFError, TypeError, AttributeError), open(path, "rb") as compiled:
            if compiled.read(16)[:4] == importlib.util.MAGIC_NUMBER:
                found = shapes(marshal.load(compiled))
                print(*(f"{index} {path}" for index, new in enumerate(novel) if new and new <= found), sep="\n")


main()
