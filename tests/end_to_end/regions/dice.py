"""Random sizes, tensors and expressions. A size is a number, or a string if it has a range."""

import random

from .tensors import FLOATS, INTEGERS, raw_type

ANY_DTYPE = [*FLOATS, *INTEGERS, "bool"]


def plus(a, b):
    return a + b if isinstance(a, int) and isinstance(b, int) else f"{a} + {b}"


def times(a, b):
    return a * b if isinstance(a, int) and isinstance(b, int) else f"({a}) * ({b})"


class Dice(random.Random):
    """The choices of one workload. `elements` is about the most that a tensor has."""

    def __init__(self, seed, elements):
        super().__init__(seed)
        self.elements = elements
        self.ranges = {}
        self.wants_ranges = self.chance(0.3)
        # Sizes that suit vectors and dense tensors take other paths, and must not be rare.
        self.is_round = self.chance(0.35)
        self.share_of_views = self.choice([0, 0.4, 0.8])
        self.usual_float = self.choice(FLOATS[:3])

    def chance(self, probability=0.5):
        return self.random() < probability

    def some(self, **choices):
        """About half of these attributes."""
        return {name: value for name, value in choices.items() if self.chance()}

    def fixed_size(self, most):
        size = max(1, round(most ** (1 - self.random() ** 2))) if self.chance(0.93) else 1
        return size - size % 8 if self.is_round and size >= 8 else size

    def size(self, most):
        size = self.fixed_size(most)
        if not self.wants_ranges or size < 2 or len(self.ranges) == 3 or self.chance(0.3):
            return size
        step = 8 if size % 8 == 0 and size > 8 and self.chance(0.7) else 1
        name = "TUV"[len(self.ranges)]
        self.ranges[name] = {
            "min": step * self.choice([1, max(1, size // step // 2)]),
            "max": size,
            "multiple_of": step,
        }
        return name

    def shape(self, rank):
        shares = [self.random() + 0.2 for _ in range(rank)]
        return [self.size(min(self.elements ** (share / sum(shares)), 20_000)) for share in shares]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def broadcastable(self, shape):
        if self.chance():
            return shape
        return [size if self.chance(0.6) else 1 for size in shape[self.randint(0, len(shape)) :]]

    def float_dtype(self):
        return self.usual_float if self.chance(0.7) else self.choice(FLOATS)

    def strides(self, shape, may_overlap):
        order = list(reversed(range(len(shape))))
        if self.chance(0.4):
            self.shuffle(order)
        strides, step = [0] * len(shape), 1 if self.chance(0.85) else 2
        for axis in order:
            if may_overlap and self.chance(0.2):
                strides[axis] = self.choice([0, 0, 1, 3, 8])
                continue
            strides[axis] = step
            step = plus(
                times(step, shape[axis]), self.choice([0, 0, 8, 16] if self.is_round else [0, 1, 3, 8])
            )
        return strides

    def layout(self, shape, dtype, may_overlap=False):
        """The members of a descriptor but its shape."""
        members = {"dtype": dtype}
        if shape and self.chance(self.share_of_views):
            members["strides"] = self.strides(shape, may_overlap)
        if self.chance(self.share_of_views / 2):
            members["alignment"] = max(raw_type(dtype).itemsize, self.choice([1, 1, 4, 8]))
        return members

    def tensor(self, shape, dtype=None):
        return {"shape": shape, **self.layout(shape, dtype or self.float_dtype(), may_overlap=True)}

    # The last digits of a float differ between devices, so only exact values may meet a step,
    # and no function is used where it would magnify an error.

    def truth(self, exact):
        a, b = self.choice(exact), self.choice([*exact, "0", "0.5"])
        test = f"({a} {self.choice(['<', '<=', '>', '>=', '==', '!='])} {b})"
        if self.chance(0.3):
            return f"({test} {self.choice(['&&', '||'])} !{self.truth(exact)})"
        return test

    def stepped(self, exact):
        a = self.choice(exact)
        forms = [
            "floor({})",
            "ceil({})",
            "round(2 * {})",
            "trunc({})",
            "sign({})",
            "mod({}, 0.75)",
            "fmod({}, 0.5)",
        ]
        return self.choice(
            [*forms, "floor_div({}, 0.25)", "int8({})", "bfloat16({})", "float8_e4m3({})"]
        ).format(a)

    def real(self, names, exact, depth=2):
        """Reads each of `names`, and is a float of modest size."""
        if len(names) > 1:
            half = len(names) // 2
            a, b = (self.real(part, exact, depth - 1) for part in (names[:half], names[half:]))
            forms = [
                "({} + {})",
                "({} - {})",
                "({} * tanh({}))",
                "min({}, {})",
                "max({}, {})",
                "({} / (1 + abs({})))",
            ]
            return (
                f"where({self.truth(exact)}, {a}, {b})"
                if exact and self.chance(0.2)
                else self.choice(forms).format(a, b)
            )
        if depth <= 0:
            return f"({names[0]} * {self.choice([0.5, -0.25, 0.7])})"
        inner = self.real(names, exact, depth - self.randint(1, 2))
        if exact and self.chance(0.25):
            return f"({inner} + {self.stepped(exact)})"
        forms = [
            "tanh({})",
            "sigmoid({})",
            "relu({})",
            "gelu({})",
            "silu({})",
            "erf({})",
            "atan({})",
            "-{}",
            "{}",
        ]
        return self.choice(
            [*forms, "exp(-abs({}))", "log1p(abs({}))", "rsqrt(1 + abs({}))", "asinh({})"]
        ).format(inner)

    def integer(self, names):
        """Reads each of `names`, which hold integers."""
        if len(names) == 1:
            forms = [
                "{}",
                "-{}",
                "abs({})",
                "({} * 3 + 1)",
                "({} * 4000000007)",
                "int8({} * 37)",
                "shift_left({}, 29)",
            ]
            return self.choice(forms).format(f"({names[0]} + 0)" if self.chance(0.2) else names[0])
        a, b = self.integer(names[:1]), self.integer(names[1:])
        if self.chance():
            return f"({a} {self.choice('+-*')} {b})"
        functions = ["min", "max", "floor_div", "trunc_div", "mod", "fmod", "bit_and", "bit_or", "bit_xor"]
        return f"{self.choice([*functions, 'shift_right'])}({a}, {b})"
