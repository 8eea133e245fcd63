"""List the code that a pipeline is made of, without running any of it.

That is its own source files, and the installed packages that they import. The argument and the output are JSON.
"""

from __future__ import annotations

import ast
import importlib.util
import json
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def main() -> None:
    """Print the files of the entry modules and of all the user's modules that they import, and the packages."""
    asked = json.loads(sys.argv[1])
    sys.path[0:1] = [asked["folder"]] if asked["folder"] else []  # in place of this file's own folder

    walk = _Walk(own_packages={name.partition(".")[0] for name in asked["modules"]})
    if asked["built_in"]:
        walk.add_file("built-in", Path(asked["built_in"]), package="")
    for name in asked["modules"] + asked["maybe_modules"]:
        walk.add_module(name)

    missing = [name for name in asked["modules"] if name not in walk.files]
    folders = [folder for folder in sys.path if Path(folder).name in _PACKAGE_FOLDERS]
    packages = sorted(_distributions(folders, walk.installed))
    print(json.dumps({"files": walk.files, "packages": packages, "missing": missing, "folders": folders}))


class _Walk:
    """Follows imports through the user's own code, and stops at installed packages other than `own_packages`."""

    def __init__(self, own_packages: set[str]):
        self.files: dict[str, str] = {}  # by module
        self.installed: set[str] = set()  # the top-level names that were imported from installed packages
        self._own_packages = own_packages
        self._seen: set[str] = set()

    def add_module(self, name: str) -> None:
        """Add a module with the packages above it, which importing it runs too."""
        if name in self._seen:
            return
        self._seen.add(name)

        top_level = name.partition(".")[0]
        if top_level in sys.stdlib_module_names and top_level not in self._own_packages:
            return

        for spec in _specs_down_to(name):
            location = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            is_installed = any(folder in Path(location).parts for folder in _PACKAGE_FOLDERS)
            if is_installed and top_level not in self._own_packages:
                self.installed.add(top_level)
                return
            if spec.has_location and spec.origin and spec.name not in self.files:
                self.add_file(spec.name, Path(spec.origin), spec.parent or "")

    def add_file(self, name: str, path: Path, package: str) -> None:
        """Add a file, and all that it imports."""
        self.files[name] = str(path)
        for imported in _imports(path, package):
            self.add_module(imported)


def _specs_down_to(name: str) -> Iterator[ModuleSpec]:
    """Yield what is found of `a`, `a.b` and `a.b.c`. Asking importlib for the last would import the others."""
    top_level, *below = name.split(".")
    try:
        spec = importlib.util.find_spec(top_level)
    except (ImportError, ValueError):
        return

    for part in below:
        if spec is None:
            return
        yield spec
        if spec.submodule_search_locations is None:
            return
        spec = _find_within(spec, part)

    if spec:
        yield spec


def _find_within(package: ModuleSpec, part: str) -> ModuleSpec | None:
    name = f"{package.name}.{part}"
    folders = list(package.submodule_search_locations or ())

    found = PathFinder.find_spec(part, folders)  # Under its full name, a folder without __init__.py needs its parent.
    if found is None:
        return None
    if found.has_location and found.origin:
        return importlib.util.spec_from_file_location(name, found.origin)

    namespace = ModuleSpec(name, loader=None, is_package=True)
    namespace.submodule_search_locations = [str(Path(folder, part)) for folder in folders]
    return namespace


def _imports(path: Path, package: str) -> Iterator[str]:
    """Yield the name of each module that a file may import, also within its functions."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return  # It is compiled, or running it will say what is wrong.

    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _distributions(folders: list[str], top_levels: set[str]) -> Iterator[str]:
    """Yield the name and version of each installed distribution that has one of these top-level names.

    importlib.metadata would parse every file's line of every RECORD, which takes seconds in a large environment.
    """
    starts = [f"\n{name}{end}".encode() for name in top_levels for end in ("/", ".")]
    if not starts:
        return

    for folder in folders:
        for record in Path(folder).glob("*.dist-info/RECORD"):
            listed = b"\n" + record.read_bytes()
            if any(start in listed for start in starts):
                yield record.parent.stem


if __name__ == "__main__":
    main()
