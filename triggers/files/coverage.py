"""What one watch must know about all watches of its agent, to tell an edit from a new file."""

import os
from functools import cached_property

from ...state.triggers.received_files import Whereabouts
from ..base import AgentTriggers, triggers_of_kind
from .config import WatchTrigger
from .patterns import Scope, is_within


class Coverage:
    def __init__(self, agent: AgentTriggers, trigger: WatchTrigger, scope: Scope) -> None:
        self._agent, self._scope = agent, scope
        self._others = [other for _, other in triggers_of_kind(WatchTrigger, [agent]) if other is not trigger]
        self.siblings = [other.version for other in self._others]
        self._links: dict[str, str] = {}
        """The folders whose paths have links in them, by their real paths."""

    @cached_property
    def _scopes(self) -> list[Scope]:
        return [self._scope, *(Scope(self._agent.workspace, other) for other in self._others)]

    def resolve_links(self) -> list[str]:
        """Return the real paths of this watch's roots. It blocks, so callers run it in a thread."""
        roots = [root.path for root in self._scope.roots]
        real_paths = {folder: os.path.realpath(folder) for folder in (self._scope.workspace, *roots)}
        self._links = {real: folder for folder, real in real_paths.items() if real != folder}
        return [real_paths[root] for root in roots]

    def covers(self, path: str) -> bool:
        """Whether any watch of the agent covers the path, which may be a real one or relative to the workspace."""
        return any(scope.wants_file(spelling) for spelling in self._spellings(path) for scope in self._scopes)

    def missing(self, files: list[Whereabouts]) -> list[Whereabouts]:
        """Return the files that this watch covers, and that are not there. It blocks too."""
        return [
            file for file in files if self._is_missing(file.path if file.agent == self._agent.agent else file.location)
        ]

    def _is_missing(self, path: str) -> bool:
        return any(self._scope.wants_file(one) and not os.path.lexists(one) for one in self._spellings(path))

    def _spellings(self, path: str) -> list[str]:
        through_links = [link + path[len(real) :] for real, link in self._links.items() if is_within(path, real)]
        return [self._scope.absolute(path), *through_links]
