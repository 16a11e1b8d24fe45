"""An update may overwrite its state after the other readers, and after all that can fail the run."""

from __future__ import annotations

from collections.abc import Sequence

from graven_graph import Branch, Layer, Loop, Scatter, Shift, State, Value, storage_of


def may_fail(value: Value) -> bool:
    """Whether it may end the run with an error code. A loop or a branch does only if its body may."""
    if isinstance(value, Loop):
        return any(map(may_fail, value.body.values()))
    if isinstance(value, Branch):
        return any(map(may_fail, [*value.then.values(), *value.otherwise.values()]))
    return value.can_fail


def with_updates_last(layers: list[Layer], states: Sequence[State]) -> list[Layer]:
    """Moves ahead of each update of a cache what would have it copied, unless that needs the update."""
    updates = {storage_of(state.next): state.current for state in states}
    failing = {layer for layer in layers if may_fail(layer.root)} if states else set()
    for update in [
        layer for layer in layers if layer.root in updates and isinstance(layer.root, Shift | Scatter)
    ]:
        start, current = layers.index(update), updates[update.root]
        later = layers[start + 1 :]
        ahead, needed = set[Layer](), set[Value]()
        for layer in reversed(later):
            if layer in failing or current in layer.reads or layer.root in needed:
                ahead.add(layer)
                needed.update(layer.reads)
        if ahead and update.root not in needed:
            moved, others = (
                [each for each in later if each in ahead],
                [each for each in later if each not in ahead],
            )
            layers = [*layers[:start], *moved, update, *others]
    return layers
