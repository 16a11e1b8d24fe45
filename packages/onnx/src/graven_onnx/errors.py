"""Blockers on their way out of subgraphs and functions."""

from collections.abc import Callable, Iterable

from graven_graph import Blocker
from graven_runtime import GravenError


class BlockedError(GravenError):
    """Carries what blocks a subgraph or function body out to the node that holds it."""

    def __init__(self, blockers: Iterable[Blocker]) -> None:
        super().__init__()
        self.blockers = tuple(blockers)


def blockers_of(attempt: Callable[[], object]) -> tuple[Blocker, ...]:
    try:
        attempt()
    except BlockedError as error:
        return error.blockers
    return ()
