"""A tape of torch's operations, to stand in for a CUDA graph.

Like a graph, the tape replays without Python, into the tensors that it recorded, with every host value baked in.
"""

import torch
from torch.distributed._functional_collectives import wait_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.before = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(kind is not torch.Tensor for kind in types):  # Such as a sharded one, which calls again with plain ones.
            return NotImplemented
        if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                return operation.decompose(*args, **kwargs)
        by_mask = operation in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
        if by_mask or (WAITING & {*operation.tags} and operation not in INDEXING):
            raise RuntimeError(f"{operation} waits for the device")
        if operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError("a tensor is uploaded")
        if operation._schema.is_mutable:
            target = kwargs.get("out", args[0])
            self.before.append((target, target.clone()))
        self.calls.append((operation, args, kwargs, result := operation(*args, **kwargs)))
        return result


def capture(compute):
    tape = Tape()
    try:
        with tape:
            outputs = compute()
    finally:
        for target, before in reversed(tape.before):  # A capture has no effects.
            target.copy_(before)

    def replay():
        for operation, args, kwargs, result in tape.calls:
            if operation.namespace == "c10d":  # These collectives work in place.
                tree_leaves(operation(*args, **kwargs))[-1].wait()
            elif not operation.is_view and "wrap_tensor" not in str(operation):
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if torch.is_tensor(old) and old is not new:
                        old.copy_(wait_tensor(new) if operation.namespace == "_c10d_functional" else new)
        return outputs

    return replay
