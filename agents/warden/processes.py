"""The process tree, as Linux shows it. Elsewhere it appears empty, and only a process group can be ended."""

import os


def descendants(root: int) -> list[tuple[int, int]]:
    """Each as its id and that of its process group."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit() and (family := _parent_and_group(int(name))):
            children.setdefault(family[0], []).append((int(name), family[1]))
    found = children.pop(root, [])
    for pid, _ in found:
        found.extend(children.pop(pid, ()))
    return found


def descends_from(root: int, pid: int) -> bool:
    while family := _parent_and_group(pid):
        pid = family[0]
        if pid == root:
            return True
    return False


def _parent_and_group(pid: int) -> tuple[int, int] | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, group = file.read().rpartition(b")")[2].split()[:3]
    except (OSError, ValueError):
        return None
    return int(parent), int(group)
