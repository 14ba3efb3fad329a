"""Reading tensors and autograd nodes without running a subclass's code, a mode or a hook."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import GetSetDescriptorType
from typing import Any

from gpumem_widget.model.activity import TensorInfo
from gpumem_widget.probe.objects import class_attribute, class_dict, class_name, is_a, loaded, mro

_OPAQUE_NODES = ("CopySlices", "CppFunction", "DifferentiableGraphBackward")
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}
REFUSED = (RuntimeError, TypeError, NotImplementedError, AttributeError, ValueError)

Storage = tuple[int, int]
"""(address, bytes)"""


class Tensors:
    """Reads the tensors of one device. Use it inside `reading`."""

    def __init__(self, torch: Any, device: int | None) -> None:
        self.torch = torch
        self.base = torch.Tensor.__base__
        self.device = torch.device("cpu") if device is None else torch.device("cuda", device)
        self.opaque_graph = False
        self._storage_base = torch._C.StorageBase
        self._copy_on_write = getattr(torch._C, "_is_cow_tensor", None)
        self._saved: dict[int, list[Any]] = {}
        self._ordinary: dict[int, bool] = {}
        for name in ("grad", "grad_fn", "is_leaf", "retains_grad", "shape", "dtype", "layout"):
            setattr(self, f"_{name}", class_attribute(self.base, name).__get__)  # type: ignore[attr-defined]

    _grad: Any
    _grad_fn: Any
    _is_leaf: Any
    _retains_grad: Any
    _shape: Any
    _dtype: Any
    _layout: Any

    def is_tensor(self, value: object) -> bool:
        """Whether the value is a tensor of any subclass."""
        return is_a(value, self.base)

    def classes(self) -> list[type]:
        """Return Tensor and all its subclasses."""
        found = [self.torch.Tensor]
        for cls in found:
            found += type.__subclasses__(cls)
        return found

    def storages(self, tensor: object) -> list[Storage]:
        """Return the storages that the tensor owns on this device."""
        try:
            # Asking a lazily copied tensor for its address would allocate the copy.
            if self._copy_on_write is not None and self._copy_on_write(tensor):
                return []
            return self.storage(self.base.untyped_storage(tensor))
        except REFUSED:
            return self._sparse_storages(tensor)

    def storage(self, storage: Any) -> list[Storage]:
        """Return an untyped storage's address and size, if it is on this device."""
        if storage.device != self.device:
            return []
        size = self._storage_base.nbytes(storage)
        address = self._storage_base.data_ptr(storage) if size else 0
        return [(address, size)] if address else []

    def _sparse_storages(self, tensor: object) -> list[Storage]:
        found: list[Storage] = []
        if self._is_ordinary(tensor):
            with suppress(*REFUSED), self.torch.no_grad(), self.torch._C._DisableTorchDispatch():
                for part in _SPARSE_PARTS.get(str(self._layout(tensor)), ()):
                    found += self.storage(
                        self.base.untyped_storage(getattr(self.base, part)(tensor))
                    )
        return found

    def _is_ordinary(self, tensor: object) -> bool:
        """Whether the tensor's sizes can be read without reaching a `__torch_dispatch__`."""
        cls = type(tensor)
        if id(cls) not in self._ordinary:
            own = class_attribute(cls, "__torch_dispatch__")
            self._ordinary[id(cls)] = own is class_attribute(
                self.torch.Tensor, "__torch_dispatch__"
            )
        return self._ordinary[id(cls)]

    def autograd(self, tensor: object) -> tuple[object, object]:
        """Return the tensor's gradient and its graph node; either may be None."""
        try:
            node = self._grad_fn(tensor)
            return self._grad(tensor) if node is None or self._retains_grad(tensor) else None, node
        except REFUSED:
            return None, None

    def shown_bytes(self, tensor: object) -> int | None:
        """Return the bytes that the tensor's elements take, or None if it cannot be asked."""
        try:
            if self._is_ordinary(tensor):
                return int(self.base.numel(tensor) * self.base.element_size(tensor))
        except REFUSED:
            pass
        return None

    def describe(self, name: str, tensor: object) -> TensorInfo | None:
        """Return the tensor's shape and dtype, or None if it cannot be asked."""
        with suppress(*REFUSED):
            if self.is_tensor(tensor) and self._is_ordinary(tensor):
                dtype = str(self._dtype(tensor)).removeprefix("torch.")
                shape = tuple(self._shape(tensor))
                if all(type(length) is int for length in shape):
                    return TensorInfo(name, shape, dtype, self.base.element_size(tensor))
        return None

    def flag(self, tensor: object, name: str) -> bool:
        """Return one of the tensor's own true-or-false attributes, such as `requires_grad`."""
        with suppress(*REFUSED):
            if self._is_ordinary(tensor):
                return bool(class_attribute(self.base, name).__get__(tensor))  # type: ignore[attr-defined]
        return False

    def node_children(self, node: Any) -> list[object]:
        """Return what an autograd node keeps: its saved values, and the nodes before it."""
        cls = type(node)
        if id(cls) not in self._saved:
            self._saved[id(cls)] = self._saved_readers(cls)
        following, *saved = self._saved[id(cls)]
        children: list[object] = []
        with suppress(*REFUSED):
            children += [pair[0] for pair in following(node) if pair[0] is not None]
        for read in saved:
            try:
                raw = read(node)
                # Only `.data` is safe: `_saved_*` would run the unpack hook.
                for value in raw if type(raw) is tuple else (raw,):
                    children.append(value if self.is_tensor(value) else value.data)
            except AttributeError:
                self.opaque_graph = True
            except REFUSED:
                pass  # freed by backward()
        return children

    def _saved_readers(self, cls: type) -> list[Any]:
        self.opaque_graph |= class_name(cls) in _OPAQUE_NODES
        getters = {
            name: getter
            for base in mro(cls)
            for name, getter in class_dict(base).items()
            if type(getter) is GetSetDescriptorType
        }
        saved = [name for name in getters if name.startswith("_raw_saved_") or name == "variable"]
        return [getters[name].__get__ for name in ("next_functions", *saved)]


@contextmanager
def reading(device: int | None) -> Iterator[Tensors | None]:
    """Give a reader for a CUDA device, or for the CPU. None if torch has not been imported."""
    torch = loaded("torch")
    if torch is None or loaded("torch", "optim") is None:
        yield None
        return
    with ExitStack() as stack:
        stack.enter_context(torch._C.DisableTorchFunction())
        yield Tensors(torch, device)
