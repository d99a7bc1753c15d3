"""Seeded random messages, which run on `gnnops.messages` and on the plain PyTorch of `plain.py` alike."""

import math

import numpy as np

#: Each keeps its result moderate, so that rounding errors stay so too.
UNARY = [
    lambda M, x: M.exp(M.clip(x, -2, 1)),
    lambda M, x: M.log(x * x + 0.5),
    lambda M, x: M.sqrt(abs(x) + 1),
    lambda M, x: M.rsqrt(x**2 + 1),
    lambda M, x: M.log1p(M.sigmoid(x)) - M.expm1(M.tanh(x)),
    lambda M, x: (abs(x) + 1) ** -1.3,
    lambda M, x: x * M.stop_gradient(M.cos(x)),
    lambda M, x: 1 - x / 3,
    lambda M, x: -x,
    *(
        lambda M, x, name=name: getattr(M, name)(x)
        for name in ("sin", "cos", "tanh", "erf", "sigmoid", "relu", "leaky_relu", "elu", "silu", "gelu", "softplus")
    ),
]
BINARY = [
    lambda M, a, b: a + b,
    lambda M, a, b: a - b,
    lambda M, a, b: a * b,
    lambda M, a, b: M.tanh(a) * b,
    lambda M, a, b: a / (b * b + 1),
    lambda M, a, b: M.maximum(a, b + 0.013),
    lambda M, a, b: M.minimum(a + 0.013, b),
    lambda M, a, b: M.where(a > 0.113, b, a),
    lambda M, a, b: (M.sigmoid(a) + 0.5) ** M.tanh(b),
]
REDUCTIONS = ("sum", "sum", "mean", "max", "min", "var")


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1]))


def random_message(seed, steps=9):
    """A function of a namespace and values, and each value's role and shape."""
    rng = np.random.default_rng(seed)
    heads, width = int(rng.choice([2, 3, 4])), int(rng.choice([1, 2, 3, 4, 5, 8, 12, 17, 36, 70]))
    shapes = [(), (width,), (width,), (heads, 1), (heads, width), (heads, width)]
    roles = ["src", "dst", *(["src", "dst", "edge", "one", 3][at] for at in rng.integers(0, 5, 3))]
    arguments = [(role, shapes[rng.integers(len(shapes))]) for role in roles]
    matrices = [(width, width), (2 * width, heads)]

    def function(M, *values):
        draw = np.random.default_rng([seed, 1])
        pool, weights = list(values[: len(arguments)]), values[len(arguments) :]

        def pick(options):
            return options[draw.integers(len(options))]

        def recent(options):
            return options[-1 - min(int(draw.exponential(2)), len(options) - 1)]

        def rearranged(x):
            if not x.shape:
                return M.stack([x, -x], 0)
            axis, size = int(draw.integers(len(x.shape))), math.prod(x.shape)
            before, alike = (slice(None),) * axis, [y for y in pool if y.shape == x.shape]
            return pick(
                [
                    lambda: x.sum(axis, keepdims=True) * 0.3,
                    lambda: x.mean(-1, keepdims=True),
                    lambda: x.mean(axis),
                    lambda: x.mean(),
                    lambda: x[(*before, slice(x.shape[axis] // 2, None))],
                    lambda: x[(*before, -1)],
                    lambda: x[(*before, slice(None, None, 2))] if size < 30 else x[None],
                    lambda: x.reshape(-1),
                    lambda: x.T if size < 30 else x,
                    lambda: M.concat([x, pick(alike)], axis),
                    lambda: M.stack([x, pick(alike)], 0) if size < 100 else x,
                ]
            )()

        def multiplied(x):
            if x.shape[-1:] != (width,):
                return x
            if draw.random() < 0.5:
                return x @ weights[0] * width**-0.5
            return M.concat([x, pick([y for y in pool if y.shape == x.shape])], -1) @ weights[1] * width**-0.5

        for kind in draw.choice(6, steps, p=[0.2, 0.35, 0.17, 0.1, 0.1, 0.08]):
            x = recent(pool)
            y = pick([y for y in pool if _broadcasts(x, y)])
            choices = [
                lambda x, y: pick(UNARY)(M, x),
                lambda x, y: pick(BINARY)(M, x, y),
                lambda x, y: rearranged(x),
                lambda x, y: multiplied(x),
                lambda x, y: M.reduce(x, pick(REDUCTIONS)) * 0.5,
                lambda x, y: M.reduce(M.softmax(x) * y, "sum") if draw.random() < 0.6 else M.softmax(x),
            ]
            pool.append(choices[kind](x, y))
        return M.reduce(pool[-1], pick(REDUCTIONS)), recent(pool[:-1])

    return function, [*arguments, *(("one", shape) for shape in matrices)]
