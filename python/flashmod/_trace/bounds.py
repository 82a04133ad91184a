"""The least and greatest value of an int expression, so that only what can overflow is wrapped."""

import itertools
import operator
from collections.abc import Callable

Bounds = tuple[int, int]
ANY: Bounds = (-(2**63), 2**63 - 1)


def _at_corners(function: Callable[..., int]) -> Callable[..., Bounds]:
    def rule(*operands: Bounds) -> Bounds:
        values = [function(*corner) for corner in itertools.product(*operands)]
        return min(values), max(values)

    return rule


def _magnitude(x: Bounds) -> int:
    return max(-x[0], x[1])


def _same_bits(x: Bounds, y: Bounds) -> Bounds:
    limit = 1 << max((each if each >= 0 else ~each).bit_length() for each in (*x, *y))
    return 0 if min(x[0], y[0]) >= 0 else -limit, limit - 1


def _and(x: Bounds, y: Bounds) -> Bounds:
    limits = [most for least, most in (x, y) if least >= 0]
    return (0, min(limits)) if limits else _same_bits(x, y)


def _quotient(x: Bounds, y: Bounds) -> Bounds:
    return _at_corners(operator.floordiv)(x, y) if y[0] > 0 else (-_magnitude(x), _magnitude(x))


_RULES: dict[str, Callable[..., Bounds]] = {
    "{} + {}": _at_corners(operator.add),
    "{} - {}": _at_corners(operator.sub),
    "{} * {}": _at_corners(operator.mul),
    "-{}": _at_corners(operator.neg),
    "~{}": _at_corners(operator.invert),
    "{} // {}": _quotient,
    "{} % {}": lambda _, y: (min(y[0] + 1, 0), max(y[1] - 1, 0)),
    "{} & {}": _and,
    "{} | {}": _same_bits,
    "{} ^ {}": _same_bits,
    "{} >> {}": lambda x, _: (min(x[0], 0), max(x[1], 0)),
    "abs({})": lambda x: (0, _magnitude(x)),
    "sign({})": lambda _: (-1, 1),
    "int({})": lambda x: x,
    "where({}, {}, {})": lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
    **dict.fromkeys(("min({}, {})", "clamp_max({}, {})"), _at_corners(min)),
    **dict.fromkeys(("max({}, {})", "clamp_min({}, {})"), _at_corners(max)),
}


def bounds_of(template: str, *operands: Bounds) -> Bounds:
    least, most = _RULES[template](*operands) if template in _RULES else ANY
    return (least, most) if ANY[0] <= least and most <= ANY[1] else ANY
