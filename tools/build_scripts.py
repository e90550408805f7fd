#!/usr/bin/env python3
"""Join each module of teamwire/scripts/ with the code that it uses, into one top-level file.

A joined file holds the definitions that its entry module reaches, and no others. All of them share
one namespace, so a module that is joined keeps to three rules: it imports the package's names at
its top as `from teamwire.x import name`, it renames none, and it defines no name that another does.
"""

from __future__ import annotations

import argparse
import ast
import builtins
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "teamwire"
ENTRIES = f"{PACKAGE}/scripts"
FIRST_LAYERS = ("core", "protocol", "platforms")  # each imports only from those before it
RULE = "# " + "=" * 98


class JoinError(Exception):
    """The source breaks a rule of joining."""


@dataclass(frozen=True)
class Import:
    """One imported name. `source` is empty for a plain `import`."""

    source: str
    spelling: str

    @property
    def is_ours(self) -> bool:
        return (self.source or self.spelling).partition(".")[0] == PACKAGE


@dataclass(eq=False)
class Statement:
    """A top-level statement, with the comments and blank lines before it."""

    text: str
    defines: set[str]
    uses: set[str]
    is_block: bool


class Module:
    def __init__(self, root: Path, path: Path) -> None:
        self.title = path.relative_to(root).as_posix()
        self.imports: dict[str, Import] = {}
        self.statements: list[Statement] = []
        lines = path.read_text(encoding="utf-8").splitlines()
        tree = ast.parse("\n".join(lines), self.title)
        self.summary = (ast.get_docstring(tree) or "").splitlines()
        if not self.summary:
            raise JoinError(f"{self.title} has no docstring, which would title its section.")
        docstring, *body = tree.body
        self.comments = lines[: docstring.lineno - 1]
        self.docstring = lines[docstring.lineno - 1 : docstring.end_lineno]
        start = docstring.end_lineno
        for node in body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports.update(self._read_imports(node))
            else:
                self._add_statement(node, "\n".join(lines[start : node.end_lineno]))
            start = node.end_lineno

    def _read_imports(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
        source = ""
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
        for alias in node.names:
            found = Import(source, ast.unparse(alias))
            if source.startswith(".") or (found.is_ours and (alias.asname or not source)):
                raise JoinError(
                    f"{self.title}, line {node.lineno}: write `from {PACKAGE}.x import name`."
                )
            yield alias.asname or alias.name.partition(".")[0], found

    def _add_statement(self, node: ast.stmt, text: str) -> None:
        for inner in ast.walk(node):
            is_import = isinstance(inner, ast.Import | ast.ImportFrom)
            if is_import and PACKAGE in ast.unparse(inner):
                raise JoinError(f"{self.title}: import from {PACKAGE} only at the top.")
        defines = names_defined(node)
        uses = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        if isinstance(node, ast.Assign) and defines == {"__all__"}:
            uses |= set(ast.literal_eval(node.value))
        is_block = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        self.statements.append(Statement(text, defines, uses, is_block))


def names_defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    names = [name for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def layer_of(module: Module) -> int:
    folder = module.title.split("/")[1]
    return FIRST_LAYERS.index(folder) if folder in FIRST_LAYERS else len(FIRST_LAYERS)


class Script:
    """One entry module, and all that it reaches."""

    def __init__(self, root: Path, entry: Path) -> None:
        self.root = root
        self.modules: dict[str, Module] = {}  # each after those that it imports
        self.kept: set[Statement] = set()
        self.hoisted: set[tuple[str, Import]] = set()
        self.entry = self._load(f"{ENTRIES}/{entry.stem}".replace("/", "."), importers=())
        for statement in self.entry.statements:
            self._keep(self.entry, statement)

    def _load(self, name: str, importers: tuple[str, ...]) -> Module:
        if name in importers:
            raise JoinError(f"These modules import each other: {', '.join(importers)}.")
        if name not in self.modules:
            path = self.root.joinpath(*name.split("."))
            path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            module = Module(self.root, path)
            for found in module.imports.values():
                if found.is_ours:
                    self._load(found.source, (*importers, name))
            self.modules[name] = module
        return self.modules[name]

    def _keep(self, module: Module, statement: Statement) -> None:
        if statement in self.kept:
            return
        self.kept.add(statement)
        for name in statement.uses:
            self._resolve(module, name)
        for other in module.statements:
            if not other.defines:  # it is there for its effect
                self._keep(module, other)

    def _resolve(self, module: Module, name: str) -> bool:
        """Keep what gives this name its meaning in the module. False if nothing there does."""
        definitions = [statement for statement in module.statements if name in statement.defines]
        for statement in definitions:
            self._keep(module, statement)
        found = module.imports.get(name)
        if not found:
            return bool(definitions)
        if not found.is_ours:
            self.hoisted.add((name, found))
        elif not self._resolve(self.modules[found.source], name):
            raise JoinError(f"{module.title} imports {name}, which {found.source} does not define.")
        return True

    def _kept_of(self, module: Module) -> list[Statement]:
        return [statement for statement in module.statements if statement in self.kept]

    def _refuse_names_defined_twice(self) -> None:
        places = defaultdict(list, {name: ["Python"] for name in vars(builtins)})
        for name, found in self.hoisted:
            places[name].append(f"the import of {found.source or found.spelling}")
        for module in self.modules.values():
            for statement in self._kept_of(module):
                for name in statement.defines:
                    places[name].append(module.title)
        for name, where in places.items():
            if len(where) > 1:
                raise JoinError(f"{name} is defined twice: by {where[0]} and {where[1]}.")

    def _import_lines(self) -> list[str]:
        by_source = defaultdict(list)
        for _, found in self.hoisted:
            by_source[found.source].append(found.spelling)
        lines = [f"import {name}" for name in sorted(by_source.pop("", []))]
        for source, names in sorted(by_source.items()):
            lines.append(f"from {source} import {', '.join(sorted(names))}")
        return lines

    def _section(self, module: Module) -> str:
        summary = [] if module is self.entry else module.summary
        comments = [f"# {line}".rstrip() for line in [module.title, *summary]]
        text = "\n".join([RULE, *comments, RULE])
        after_block = True
        for statement in self._kept_of(module):
            if after_block or statement.is_block:
                text += "\n\n\n" + statement.text.lstrip("\n")
            else:
                text += "\n" + statement.text
            after_block = statement.is_block
        return text

    def text(self) -> str:
        self._refuse_names_defined_twice()
        head = [
            "#!/usr/bin/env python3",
            f"# Generated from {self.entry.title} and the modules named below.",
            "# To change it, edit those and run tools/build_scripts.py.",
            "",
            *self.entry.comments,
            *self.entry.docstring,
            "",
            "from __future__ import annotations",
            "",
            *self._import_lines(),
        ]
        used = [module for module in self.modules.values() if self._kept_of(module)]
        used.sort(key=layer_of)
        return "\n\n\n".join(["\n".join(head), *map(self._section, used)]) + "\n"


def joined_scripts(root: Path = ROOT) -> dict[Path, str]:
    """What each joined file should hold, by its path."""
    entries = sorted((root / ENTRIES).glob("[!_]*.py"))
    return {root / entry.name: Script(root, entry).text() for entry in entries}


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    try:
        scripts = joined_scripts()
    except (JoinError, SyntaxError, OSError) as error:
        print(f"Nothing was built. {error}", file=sys.stderr)
        return 1
    for path, text in scripts.items():
        path.write_text(text, encoding="utf-8", newline="\n")
        path.chmod(0o755)
        print(f"{path.name}: {len(text.splitlines())} lines")
    return 0


if __name__ == "__main__":
    sys.exit(main())
