"""Importing the home's `tools/`: always from source, with siblings importable, and nothing written beside them."""

import importlib
import importlib.util
import sys
import traceback
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_PACKAGE = "wakeful_home_tools"
_folder: Path | None = None


class _Uncached(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _finder(path: str) -> FileFinder:
    if _folder is None or not Path(path).is_relative_to(_folder):
        raise ImportError(path)
    return FileFinder(path, (_Uncached, [".py"]))


def start_afresh(folder: Path) -> None:
    """Forget what was imported before, and make this folder the one that is searched."""
    global _folder
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and isinstance(
            object.__getattribute__(module, "__dict__").get("__loader__"), _Uncached
        ):
            del sys.modules[name]
    if _folder and str(_folder) in sys.path:
        sys.path.remove(str(_folder))
    _folder = folder.absolute()
    # Last, so that a file called email.py or calendar.py shadows nothing.
    sys.path.append(str(_folder))
    if _finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _finder)
    for path in [path for path in sys.path_importer_cache if Path(path).is_relative_to(_folder)]:
        del sys.path_importer_cache[path]
    spec = ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(_folder)]
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)


def import_tool_file(file: Path) -> ModuleType:
    """Import it once, whether its siblings write `import helper` or `from . import helper`."""
    if "." in file.stem:
        raise ImportError("a dot in the name of a Python file keeps it from being imported; rename it")
    plain = file.stem
    name_is_free = plain not in sys.modules or getattr(sys.modules[plain], "__file__", None) == str(file.absolute())
    found = importlib.util.find_spec(plain) if name_is_free else None
    name_is_free = bool(found and isinstance(found.loader, _Uncached))
    module = (name_is_free and sys.modules.get(plain)) or importlib.import_module(f"{_PACKAGE}.{plain}")
    sys.modules[f"{_PACKAGE}.{plain}"] = module
    if name_is_free:
        sys.modules[plain] = module
    return module


def describe_failure(error: BaseException, file: Path) -> tuple[Path, int, str]:
    """The innermost place in the owner's files, and the cause."""
    folder = file.absolute().parent
    if isinstance(error, SyntaxError) and Path(error.filename or "").is_relative_to(folder):
        return Path(error.filename or file), error.lineno or 1, f"{type(error).__name__}: {error.msg}"
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_relative_to(folder)
    ]
    path, line = (Path(frames[-1].filename), frames[-1].lineno or 1) if frames else (file, 1)
    return path, line, f"{type(error).__name__}: {error}"
