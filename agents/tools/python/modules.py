"""Imports the home's `tools/`: always from source, with siblings importable, and nothing written beside them."""

import importlib
import importlib.util
import sys
import traceback
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_PACKAGE = "wakeful_home_tools"
_folder: Path | None = None
_imported: set[str] = set()


class _UncachedLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        """Run the file as one module, whether its siblings write `import helper` or `from . import helper`."""
        file, aliases = Path(self.path), []
        if file.parent == _folder:
            aliases.append(f"{_PACKAGE}.{file.stem}")
            top_level = None if file.stem in sys.modules else importlib.util.find_spec(file.stem)
            if top_level and top_level.origin == self.path:
                aliases.append(file.stem)
        _imported.update(aliases, [self.name])
        sys.modules.update(dict.fromkeys(aliases, module))
        try:
            super().exec_module(module)
        except BaseException:
            for alias in aliases:
                sys.modules.pop(alias, None)
            raise


def _finder(path: str) -> FileFinder:
    if _folder is None or not Path(path).is_relative_to(_folder):
        raise ImportError(path)
    return FileFinder(path, (_UncachedLoader, [".py"]))


def reset_imports(folder: Path) -> None:
    """Forget what was imported before, and make this folder the one that is searched."""
    global _folder
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    if _folder and str(_folder) in sys.path:
        sys.path.remove(str(_folder))
    _folder = folder.absolute()
    # The folder comes last, so that a file called email.py or calendar.py shadows nothing.
    sys.path.append(str(_folder))
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    for path in [path for path in sys.path_importer_cache if Path(path).is_relative_to(_folder)]:
        del sys.path_importer_cache[path]
    spec = ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(_folder)]
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)


def import_tool_file(file: Path) -> ModuleType:
    if "." in file.stem:
        raise ImportError("a dot in the name of a Python file keeps it from being imported; rename it")
    return importlib.import_module(f"{_PACKAGE}.{file.stem}")


def describe_failure(error: BaseException, file: Path) -> tuple[Path, int, str]:
    """Return the innermost file and line of the error among the owner's files, and its cause."""
    folder = file.absolute().parent
    if isinstance(error, SyntaxError) and Path(error.filename or "").is_relative_to(folder):
        return Path(error.filename or file), error.lineno or 1, f"{type(error).__name__}: {error.msg}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)
    ]
    path, line = (Path(frames[-1].filename), frames[-1].lineno or 1) if frames else (file, 1)
    return path, line, f"{type(error).__name__}: {error}"
