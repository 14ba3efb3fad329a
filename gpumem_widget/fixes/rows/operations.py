"""What torch's operations do with rows. One that is not here needs them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumem_widget.fixes.rows.parts import Join, Part, Shape, broadcast, made
from gpumem_widget.model.errors import Unsure


@dataclass(frozen=True)
class Use:
    """One call. The tensor that it is a method of counts as its first argument."""

    name: str
    parts: Sequence[Part]
    """Its positional arguments, and then its keywords."""
    constant: Callable[[str, int], Any]
    """Gives an argument's constant, by keyword or position. `...` if it is not a constant."""
    positional: int
    rows: int

    @property
    def first(self) -> Part:
        return self.parts[0]

    def along(self, shape: Shape, *, cut: int = 1, join: Join = Join.ROWS) -> Part:
        """Return a result whose rows come from those of the first arguments."""
        return made(shape, self.parts[:cut], self.parts[cut:], join)

    def across(self, shape: Shape = None) -> Part:
        """Return a result that needs all the rows."""
        return made(shape, [], self.parts)

    def axes(self, position: int, default: int | None = None) -> list[int] | None:
        """Return the `dim` argument, counted from the front, or None for all axes."""
        given = next(
            (
                c
                for c in (
                    self.constant("dim", position),
                    *(self.constant(k, -1) for k in ("axis", "dims")),
                    default,
                )
                if c is not None
            ),
            None,
        )
        listed = given if isinstance(given, tuple) else (given,)
        if given is not None and not all(type(axis) is int for axis in listed):
            raise Unsure
        return None if given is None else [self.first.axis(axis) for axis in listed]

    @property
    def numbers(self) -> list[Any]:
        """Its positional arguments after the first, such as a new shape."""
        found = [self.constant("", position) for position in range(1, self.positional)]
        return list(found[0]) if len(found) == 1 and isinstance(found[0], tuple) else found


Operation = Callable[[Use], Part]
_MOST_PARTS = 8
_TOTALS = {
    "sum": Join.SUM, "count_nonzero": Join.SUM, "mean": Join.MEAN,
    "min": Join.MIN, "amin": Join.MIN, "max": Join.MAX, "amax": Join.MAX,
}  # fmt: skip
LOSSES = (
    "cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy"
    " binary_cross_entropy_with_logits"
)
_RESIZING = ("fft", "ifft", "rfft", "irfft", "diff")
_AXIS_GIVEN: dict[str, tuple[int, int | None]] = {
    "normalize": (2, 1), "argsort": (1, -1), "sort": (1, -1), "flip": (1, None), "roll": (2, None),
    **dict.fromkeys(_RESIZING, (2, -1)),
}  # fmt: skip
"""Where some operations take their axis, and which it is if they are given none."""
FACTORIES = ("zeros", "ones", "empty", "full", "rand", "randn", "randint")
OPERATIONS: dict[str, Operation] = {}


def _for(names: str) -> Callable[[Operation], Operation]:
    def register(operation: Operation) -> Operation:
        OPERATIONS.update(dict.fromkeys(names.split(), operation))
        return operation

    return register


def _with_indices(part: Part) -> Part:
    """Return values with their indices. Indices of rows would start anew in each piece."""
    keys = (0, 1, "values", "indices") if part.join is Join.ROWS else (0, "values")
    fields: dict[str | int, Part] = dict.fromkeys(keys, part)
    return replace(part, join=Join.FIELDS, fields=fields)


@_for("to cuda cpu float half double long int bool byte bfloat16 type contiguous detach clone")
@_for("type_as requires_grad tensor as_tensor from_numpy FloatTensor LongTensor Tensor astype")
def _conversion(use: Use) -> Part:
    return use.first


@_for(
    "abs exp log log1p log2 sqrt rsqrt square neg sigmoid tanh relu gelu silu leaky_relu softplus"
)
@_for(
    "logsigmoid round floor ceil sign sin cos acos nan_to_num isnan isfinite logical_not reciprocal"
)
@_for("clamp clip clamp_min clamp_max add sub mul div pow maximum minimum masked_fill lerp")
@_for("eq ne lt le gt ge logical_and logical_or zeros_like ones_like full_like dropout")
@_for("tan asin atan atan2 sinh cosh erf expm1 log10 exp2 logit xlogy elu hardtanh isinf angle")
@_for("remainder fmod logaddexp logical_xor isclose rand_like randn_like empty_like")
def _each_element(use: Use) -> Part:
    return broadcast(list(use.parts), use.rows)


def keeps_each_element(name: str) -> bool:
    """Whether an operation works on each element by itself."""
    return OPERATIONS.get(name.removesuffix("_")) in (_conversion, _each_element)


@_for("where nonzero argwhere")
def _where(use: Use) -> Part:
    if use.positional > 1:
        return _each_element(use) if use.positional == 3 else use.across()
    if use.name != "where" and not use.constant("as_tuple", -1):
        return replace(use.along((None, use.first.rank), join=Join.PLACES), large=False)
    rows, others = (
        replace(use.along((None,), join=j), large=False) for j in (Join.PLACES, Join.FOUND)
    )
    fields: dict[str | int, Part] = {**dict.fromkeys(range(_MOST_PARTS), others), 0: rows}
    return replace(rows, join=Join.FIELDS, fields=fields)


@_for("softmax log_softmax cumsum cumprod logcumsumexp " + " ".join(_AXIS_GIVEN))
def _within_an_axis(use: Use) -> Part:
    axes, shape = use.axes(*_AXIS_GIVEN.get(use.name, (1, None))), use.first.shape
    if shape and axes and use.name in _RESIZING:
        shape = tuple(None if axis in axes else n for axis, n in enumerate(shape))
    found = use.along(shape) if axes and 0 not in axes else use.across(shape)
    return _with_indices(found) if use.name == "sort" else found


@_for("topk")
def _topk(use: Use) -> Part:
    (axis,), shape, k = use.axes(2, -1) or [0], use.first.shape, use.constant("k", 1)
    shape = shape and (*shape[:axis], k if type(k) is int else 1, *shape[axis + 1 :])
    return _with_indices(replace(use.along(shape) if axis else use.across(shape), large=False))


@_for("sum mean amax amin argmax argmin norm vector_norm logsumexp any all std var prod")
@_for("count_nonzero max min median mode kthvalue nanmean nansum")
def _reduction(use: Use) -> Part:
    if use.name in ("max", "min") and use.positional == 2 and use.parts[1].shape != ():
        return _each_element(use)
    axes = use.axes(2 if use.name in ("norm", "vector_norm", "kthvalue") else 1)
    keeps = use.constant("keepdim", 2 if use.name in ("sum", "mean", "max", "min") else -1) is True
    shape = use.first.shape
    if axes is None or shape is None:
        shape = () if axes is None else None
    else:
        shape = tuple(1 if i in axes else n for i, n in enumerate(shape) if keeps or i not in axes)
    join = Join.ROWS if axes and 0 not in axes else _TOTALS.get(use.name)
    found = use.along(shape, join=join) if join else use.across(shape)
    found = replace(found, large=False, narrowed=found.narrowed or not keeps)
    return (
        _with_indices(found)
        if axes and use.name in ("max", "min", "median", "mode", "kthvalue")
        else found
    )


@_for("matmul mm bmm linear cdist cos_sim pytorch_cos_sim dot_score")
def _product(use: Use) -> Part:
    left, right = use.first.shape, use.parts[1].shape
    if right is None or (left is not None and len(left) < 2):
        return use.across()
    turned = use.name not in ("matmul", "mm", "bmm")
    last = (right[-2 if turned else -1],) if len(right) > 1 else ()
    shape = left and (*left[:-1], *last)
    if len(right) <= 2:
        return use.along(shape)
    return use.along(shape, cut=2) if left and len(left) == len(right) else use.across()


def summed_products(turned: Part, right: Part) -> Part:
    """Return `turned.T @ right`, which adds up a term for each row."""
    if turned.shape is None or right.rank not in (1, 2):
        raise Unsure
    shape = (turned.shape[1], *(right.shape or ())[1:])
    return replace(made(shape, [turned, right], join=Join.SUM), large=False)


@_for("stft fft2 ifft2 rfft2 irfft2 inv inverse pinv det logdet cholesky eigvalsh svdvals")
def _batched(use: Use) -> Part:
    """Each signal or matrix is taken by itself, where there is an axis for several."""
    several = (use.first.rank or 0) > (1 if use.name == "stft" else 2)
    return use.along(None) if several and use.constant("dim", -1) is None else use.across()


@_for("cosine_similarity pairwise_distance")
def _paired(use: Use) -> Part:
    both = broadcast(list(use.parts[:2]), use.rows)
    dim = use.constant("dim", 2) if use.name == "cosine_similarity" else -1
    return _reduction(
        Use(
            "norm",
            [both],
            lambda name, _: (1 if dim is None else dim) if name == "dim" else None,
            1,
            use.rows,
        )
    )


@_for("einsum")
def _einsum(use: Use) -> Part:
    given, _, result = str(use.constant("", 0)).replace(" ", "").partition("->")
    operands = list(zip(given.split(","), use.parts[1:]))
    if not result.isalpha() or any(result[0] in axes[1:] for axes, _ in operands):
        return use.across()
    lengths = {axis: n for axes, part in operands for axis, n in zip(axes, part.shape or ())}
    cut = [part for axes, part in operands if axes[:1] == result[0]]
    kept = [part for axes, part in operands if axes[:1] != result[0]]
    return made(tuple(map(lengths.get, result)), cut, kept)


@_for("unsqueeze")
def _unsqueeze(use: Use) -> Part:
    shape, given = use.first.shape, use.constant("dim", 1)
    if type(given) is not int:
        return use.across()
    axis = given if given >= 0 else use.first.axis(given) + 1
    shape = None if shape is None else (*shape[:axis], 1, *shape[axis:])
    return replace(use.along(shape) if axis else use.across(shape), narrowed=False)


@_for("squeeze")
def _squeeze(use: Use) -> Part:
    axes, shape = use.axes(1), use.first.shape
    shape = shape and tuple(n for i, n in enumerate(shape) if n != 1 or (axes and i not in axes))
    return use.along(shape) if use.first.cuts is not None else use.across(shape)


@_for("transpose permute t")
def _reorder(use: Use) -> Part:
    shape, given = use.first.shape, use.numbers or [0, 1]
    if not all(type(axis) is int for axis in given):
        return use.across()
    axes = order = list(map(use.first.axis, given))
    if use.name != "permute":
        order = list(range(max(len(shape or ()), max(axes) + 1)))
        order[axes[0]], order[axes[1]] = axes[1], axes[0]
    shape = tuple(shape[axis] for axis in order) if shape and len(shape) == len(order) else None
    return use.across(shape) if order[0] else use.along(shape)


@_for("flatten")
def _flatten(use: Use) -> Part:
    start, shape = use.constant("start_dim", 1), use.first.shape
    if use.constant("end_dim", 2) is not None or type(start) is not int or start < 1:
        return use.along((None,) if start is None else None)
    return use.along(shape and (*shape[:start], Part(shape[start:]).elements))


@_for("view reshape")
def _reshape(use: Use) -> Part:
    given, elements = use.numbers, use.first.elements
    rest = Part(tuple(n if type(n) is int else None for n in given if n != -1)).elements
    inferred = elements // rest if elements and rest else None
    shape = tuple(inferred if n == -1 else n if type(n) is int else None for n in given)
    counted = use.positional > 1 and use.parts[1].cuts is not None
    if counted:  # its first length is the number of rows, as in `x.view(len(x), -1)`
        return use.along((use.rows, *shape[1:]), cut=2)
    # Each row must make a whole number of the new ones.
    whole = elements // use.rows % rest == 0 if elements and rest else elements or len(given) < 3
    return use.along(shape) if given[:1] == [-1] and whole else use.across(shape)


@_for("expand repeat")
def _spread(use: Use) -> Part:
    if use.positional > 1 and use.parts[1].cuts is not None:  # as in `x.expand(len(y), -1)`
        return made(None, [part for part in use.parts[:2] if part.cuts is not None])
    keeps = use.numbers[:1] == [-1 if use.name == "expand" else 1]
    return use.along(None) if keeps and use.first.rank in (None, len(use.numbers)) else use.across()


@_for("expand_as view_as")
def _like(use: Use) -> Part:
    return made(use.parts[1].shape, [part for part in use.parts[:2] if part.cuts is not None])


@_for("chunk split unbind")
def _apart(use: Use) -> Part:
    axes = use.axes(1 if use.name == "unbind" else 2)
    if not axes or not axes[0]:
        return use.across()
    each = replace(use.along(None), view=True)
    return replace(each, join=Join.FIELDS, fields=dict.fromkeys(range(_MOST_PARTS), each))


@_for("gather take_along_dim")
def _gather(use: Use) -> Part:
    index = next((part for part in use.parts[1:] if part.shape != ()), None)
    axes = use.axes(1 if use.name == "gather" else 2)
    return made(index.shape, [use.first, index]) if index and axes and axes[0] else use.across()


@_for("scatter scatter_add")
def _scatter(use: Use) -> Part:
    axes, tensors = use.axes(1), [part for part in use.parts if part.shape != ()]
    return made(use.first.shape, tensors) if axes and axes[0] else use.across(use.first.shape)


@_for("interpolate pad conv1d conv2d conv3d layer_norm unfold pixel_shuffle embedding")
@_for("avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d adaptive_avg_pool2d")
def _each_row(use: Use) -> Part:
    return use.along(None)


@_for("one_hot")
def _one_hot(use: Use) -> Part:
    """With no number of classes given, each piece would take its own from its values."""
    classes, shape = use.constant("num_classes", 1), use.first.shape
    if classes is None or classes == -1:
        return use.across()
    return use.along(shape and (*shape, classes if type(classes) is int else None))


@_for("grad")
def _derivative(use: Use) -> Part:
    """Each row's derivative by its own input, which must be the very piece that the model got."""
    if use.positional < 2 or use.parts[1].whole or use.first.join not in (Join.ROWS, Join.SUM):
        raise Unsure
    cut = [replace(part, join=Join.ROWS) for part in use.parts if part.cuts is not None]
    each = made(None, cut, [part for part in use.parts if part.cuts is None])
    return replace(each, join=Join.FIELDS, fields=dict.fromkeys(range(_MOST_PARTS), each))


@_for(LOSSES)
def loss(use: Use) -> Part:
    """Return a loss that compares each row with its own target."""
    join = {None: Join.MEAN, "mean": Join.MEAN, "sum": Join.SUM, "none": Join.ROWS}.get(
        use.constant("reduction", -1)
    )
    if join is None or use.positional < 2:
        return use.across()
    return replace(use.along(None if join is Join.ROWS else (), cut=2, join=join), large=False)
