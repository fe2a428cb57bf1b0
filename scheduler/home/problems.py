"""What is wrong in a home's files, and where."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    """Relative to the home, or the name of an environment variable."""
    line: int | None
    cause: str

    @property
    def report(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return "".join(char if char.isprintable() else " " for char in f"{place}: {self.cause}")


class ConfigurationError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def refusal(file: str, line: int | None, cause: str) -> ConfigurationError:
    return ConfigurationError([Problem(file, line, cause)])
