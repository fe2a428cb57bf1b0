"""Problems in a home's files, each with its file and line."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    """The file's path relative to the home, or the name of an environment variable."""
    line: int | None
    cause: str

    @property
    def report(self) -> dict[str, object]:
        """The problem as `--json` prints it."""
        return asdict(self)

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return "".join(char if char.isprintable() else " " for char in f"{location}: {self.cause}")


class ConfigurationError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def error_at(file: str, line: int | None, cause: str) -> ConfigurationError:
    """A `ConfigurationError` with a single problem."""
    return ConfigurationError([Problem(file, line, cause)])
