"""PyTorch's pointwise operations, spelt in the language. Ints have 64 bits, and floats 32."""

import math
from collections.abc import Callable
from typing import Any

from .recording import plain
from .terms import BOOL, FLOAT, INT, Literal, Term
from .values import Traced, cast, elementwise, lift, refusal

Operation = Callable[..., Traced]


def _operator(template: str, least: int = INT, result: int | None = None, bools: str = "") -> Any:
    """Operands are promoted to one kind, no lower than `least` unless `bools` spells that case."""

    def combine(*terms: Term) -> Term:
        kind = max(term.kind for term in terms)
        if kind == BOOL and bools:
            return Term(BOOL, bools, *terms)
        # The language itself promotes an int beside a float.
        operands = (cast(term, INT) if term.kind == BOOL else term for term in terms)
        return Term(max(kind, least) if result is None else result, template, *operands)

    def operation(input: Any, other: Any = None) -> Traced:
        return elementwise(combine, *(input, other)[: template.count("{}")])

    return operation


def _logical(template: str, identity: bool | None = None) -> Any:
    def combine(*terms: Term) -> Term:
        terms = tuple(cast(term, BOOL) for term in terms)
        if isinstance(terms[0], Literal) and terms[0].value is identity:
            return terms[1]  # and_masks and or_masks start from such a constant
        return Term(BOOL, template, *terms)

    return lambda *values: elementwise(combine, *values)


def _bitwise(template: str, on_bools: Operation | None = None) -> Operation:
    on_ints = _operator(template)

    def operation(*values: Any) -> Traced:
        operands = [lift(value) for value in values]
        kind = max(operand.kind for operand in operands)
        if kind == FLOAT:
            raise refusal(f"'{template.strip('{} ')}' on a float", "bracket each comparison")
        return (on_bools if kind == BOOL and on_bools else on_ints)(*operands)

    return operation


def convert(value: Any, kind: int) -> Traced:
    return elementwise(lambda term: cast(term, kind), value)


def where(condition: Any, input: Any, other: Any) -> Traced:
    def combine(test: Term, first: Term, second: Term) -> Term:
        kind = max(first.kind, second.kind)
        return Term(
            kind, "where({}, {}, {})", cast(test, BOOL), cast(first, kind), cast(second, kind)
        )

    return elementwise(combine, condition, input, other)


logical_and, logical_or = _logical("{} and {}", True), _logical("{} or {}", False)
logical_not, logical_xor = _logical("not {}"), _logical("{} ^ {}")
minimum = _operator("min({}, {})", bools="{} and {}")
maximum = _operator("max({}, {})", bools="{} or {}")
mul = _operator("{} * {}", bools="{} and {}")
_plus, _minus = _operator("{} + {}", bools="{} or {}"), _operator("{} - {}")
_over, _floor_over = _operator("{} / {}", FLOAT), _operator("{} // {}")
_clamp_min, _clamp_max = _operator("clamp_min({}, {})"), _operator("clamp_max({}, {})")
_remainder, _power = _operator("{} % {}"), _operator("{} ** {}")


def add(input: Any, other: Any, *, alpha: Any = None) -> Any:
    return _plus(input, other if alpha is None else mul(other, alpha))


def _sub(input: Any, other: Any, *, alpha: Any = None) -> Any:
    return _minus(input, other if alpha is None else mul(other, alpha))


def _trunc(x: Traced) -> Any:
    return where(x < 0, x.ceil(), x.floor())


def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return {None: _over, "floor": _floor_over}[rounding_mode](input, other)
    a, b = lift(input), lift(other)
    if FLOAT in (a.kind, b.kind):
        return _trunc(_over(a, b))
    return a.sign() * b.sign() * (a.abs() // b.abs())


def _pow(input: Any, exponent: Any) -> Any:
    # A constant exponent is a few multiplications, and a parameter would be a logarithm.
    base, power = lift(input), lift(plain(exponent))
    if FLOAT in (base.kind, power.kind):
        return _power(base, power)
    if isinstance(exponent, int):
        if exponent < 0:
            raise refusal("an int to a negative power", "make the base a float")
        return _power(base, power)
    if base.sample().bounds == (2, 2):
        return _operator("{} << {}")(1, power)
    result: Any = lift(1)
    for bit in range(power.sample().bounds[1].bit_length()):  # the language would give a float
        result, base = where((power >> bit) & 1, result * base, result), mul(base, base)
    return where((power < 0) & (lift(input).abs() != 1), 0, result)


def _clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    if min is None or max is None:
        return _clamp_max(input, max) if min is None else _clamp_min(input, min)
    return _clamp_max(_clamp_min(input, min), max)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def _softplus(x: Traced, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    scaled = x * beta
    if plain(threshold) >= 20:  # from where float32 cannot tell the function from its argument
        return _operator("softplus({})", FLOAT)(scaled) / beta
    return where(scaled > threshold, x, _clamp(scaled, max=threshold).exp().log1p() / beta)


def _nan_to_num(x: Traced, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.kind != FLOAT:
        return x
    given = {"nan": nan, "posinf": posinf, "neginf": neginf}
    given = {name: convert(value, FLOAT) for name, value in given.items() if value is not None}
    template = f"nan_to_num({{}}{''.join(f', {name}={{}}' for name in given)})"
    return elementwise(lambda *terms: Term(FLOAT, template, *terms), x, *given.values())


def _round(x: Traced, decimals: int = 0) -> Any:
    nearest = _operator("round({})")
    return nearest(x * 10.0**decimals) / 10.0**decimals if decimals else nearest(x)


_FLOAT_FUNCTIONS = "cos erf exp exp2 log log1p log2 rsqrt sigmoid sin sqrt tanh"
_COMPARISONS = {
    "eq": "==",
    "ne not_equal": "!=",
    "lt less": "<",
    "le less_equal": "<=",
    "gt greater": ">",
    "ge greater_equal": ">=",
}

# Each key lists PyTorch's names for the operation.
POINTWISE: dict[str, Callable[..., Any]] = {
    **{name: _operator(f"{name}({{}})", FLOAT) for name in _FLOAT_FUNCTIONS.split()},
    **{name: _operator(f"{name}({{}})") for name in ("ceil", "floor")},
    **{names: _operator(f"{{}} {sign} {{}}", result=BOOL) for names, sign in _COMPARISONS.items()},
    "abs absolute": _operator("abs({})"),
    "sign sgn": _operator("sign({})"),
    "atan arctan": _operator("atan({})", FLOAT),
    "atan2 arctan2": _operator("atan2({}, {})", FLOAT),
    "logaddexp": _operator("logaddexp({}, {})", FLOAT),
    "nan_to_num": _nan_to_num,
    "neg negative": _operator("-{}"),
    "add": add,
    "sub subtract": _sub,
    "rsub": lambda input, other, *, alpha=None: _sub(other, input, alpha=alpha),
    "mul multiply": mul,
    "div divide true_divide truediv": _div,
    "floor_divide floordiv": _floor_over,
    "remainder mod": _remainder,
    "fmod": lambda a, b: a - _div(a, b, rounding_mode="trunc") * b,
    "pow": _pow,
    "and bitwise_and": _bitwise("{} & {}", logical_and),
    "or bitwise_or": _bitwise("{} | {}", logical_or),
    "xor bitwise_xor": _bitwise("{} ^ {}", logical_xor),
    "invert bitwise_not": _bitwise("~{}", logical_not),
    "lshift bitwise_left_shift": _bitwise("{} << {}"),
    "rshift bitwise_right_shift": _bitwise("{} >> {}"),
    "logical_and": logical_and,
    "logical_or": logical_or,
    "logical_xor": logical_xor,
    "logical_not": logical_not,
    "minimum": minimum,
    "maximum": maximum,
    "clamp clip": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda input, max: _clamp(input, max=max),
    "where": where,
    "masked_fill": lambda input, mask, value: where(mask, convert(value, lift(input).kind), input),
    "lerp": lambda input, end, weight: input + weight * (end - input),
    "round": _round,
    "trunc fix": _trunc,
    "frac": lambda x: x - _trunc(x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: _over(1.0, x),
    "log10": lambda x: x.log() / math.log(10),
    "expm1": lambda x: where(x.abs() < 0.01, x + x * x / 2 + x * x * x / 6, x.exp() - 1),
    "erfc": lambda x: 1 - x.erf(),
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "isfinite": lambda x: x.abs() < math.inf,
    "relu": lambda x: _operator("relu({})")(x),
    "relu6": lambda x: _clamp(x, 0, 6),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: _clamp(x, min_val, max_val),
    "leaky_relu": lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1.0: where(x > 0, x, _clamp(x, max=1).expm1() * alpha),
    "gelu": _gelu,
    "silu": lambda x: x * x.sigmoid(),
    "softplus": _softplus,
    "mish": lambda x: x * _softplus(x).tanh(),
    "log_sigmoid logsigmoid": lambda x: -_softplus(-x),
    "expit": lambda x: x.sigmoid(),
}
