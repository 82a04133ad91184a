"""Indexing and stacking of traced values."""

from collections.abc import Callable, Sequence
from typing import Any

from .recording import plain
from .terms import INT, Counter, Literal, Term
from .values import Traced, lift, refusal, scalar

Position = Callable[[Sequence[Term]], Term]  # from the result's indices to one of the source's


def _from_start(index: Term, size: Any) -> Term:
    """For where an index is no longer the one that the language would count from the end."""
    if isinstance(index, Counter | Literal) and index.bounds[0] >= 0:
        return index
    return Term(INT, "{} % {}", index, lift(size).element(()))


def _sliced(item: slice, size: Any, place: int) -> tuple[Any, Position]:
    if item == slice(None):
        return size, lambda at: at[place]
    kept = range(plain(size))[plain(item.start) : plain(item.stop) : plain(item.step)]
    start, step = Literal(kept.start), Literal(kept.step)
    return len(kept), lambda at: Term(
        INT, "{} + {} * {}", start, step, _from_start(at[place], len(kept))
    )


def _gathered(index: Traced, place: int) -> Position:
    if index.kind != INT:
        raise refusal("an index that is not an int")
    element, rank = index.element, len(index.sizes)
    return lambda at: element(at[place : place + rank])


def _view(source: Traced, sizes: Sequence[Any], positions: Sequence[Position]) -> Traced:
    element_of = source.element

    def element(at: Sequence[Term]) -> Term:
        return element_of([position(at) for position in positions])

    home = source.home
    view = Traced(source.kind, sizes, element, home) if sizes else scalar(element(()), home)
    view.typing = source.typing
    return view


def getitem(value: Any, index: Any) -> Traced:
    source = lift(value)
    items = list(index) if isinstance(index, tuple) else [index]
    spare = len(source.sizes) - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise refusal(f"{len(source.sizes) - spare} indices into {len(source.sizes)} dimensions")
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * spare
    sizes: list[Any] = []
    positions: list[Position] = []
    has_vector = False
    for item in items:
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            size, position = _sliced(item, source.sizes[len(positions)], len(sizes))
            sizes.append(size)
            positions.append(position)
        else:
            item = lift(item)
            if item.sizes and (has_vector or sizes):
                raise refusal("a vector as an index, after a slice or another vector")
            has_vector |= bool(item.sizes)
            positions.append(_gathered(item, len(sizes)))
            sizes += item.sizes
    return _view(source, sizes, positions)


def unsqueeze(value: Traced, dim: int) -> Traced:
    return getitem(value, (*[slice(None)] * (plain(dim) % (len(value.sizes) + 1)), None))


def dims_of(value: Traced, dim: Any) -> list[int]:
    rank = len(value.sizes)
    if dim is None or not rank:
        return list(range(rank))
    return sorted(plain(each) % rank for each in (dim if isinstance(dim, tuple | list) else [dim]))


def squeeze(value: Traced, dim: Any = None) -> Traced:
    dims = dims_of(value, dim)
    picks = (0 if i in dims and size == 1 else slice(None) for i, size in enumerate(value.sizes))
    return getitem(value, tuple(picks))


def stack(tensors: Sequence[Any], dim: int = 0) -> Traced:
    parts = [lift(each) for each in tensors]
    if any(part.sizes or part.kind != parts[0].kind for part in parts):
        raise refusal("a stack of anything but scalars of one type")
    terms = [part.element(()) for part in parts]

    def element(at: Sequence[Term]) -> Term:
        if isinstance(at[0], Literal):
            return terms[int(at[0].value)]
        index, chosen = _from_start(at[0], len(terms)), terms[0]
        for place, term in enumerate(terms[1:], 1):
            chosen = Term(term.kind, f"where(({{}}) == {place}, {{}}, {{}})", index, term, chosen)
        return chosen

    return Traced(parts[0].kind, [len(parts)], element, parts[0].home)
