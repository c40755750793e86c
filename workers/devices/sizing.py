"""How a model is laid out on a node: on the fewest cards that hold it, its lens and a useful cache."""

from collections.abc import Sequence

from ...schemas.errors import InputError, quote
from ...schemas.runtime.hardware import Footprint, Node, Placement
from ...schemas.runtime.trials import EngineName
from ...schemas.spec.model_spec import ModelSpec

# CUDA's context and a step's activations take the rest.
_USABLE = 0.9
# The share of the useful cache with which a model still runs, slowly.
_LEAST_CACHE = 1 / 16


def place(model: ModelSpec, engine: EngineName, footprint: Footprint, nodes: Sequence[Node]) -> Placement:
    """Choose the fewest devices on which the model fits some node, or refuse it and say what it needs."""
    gpu = any(node.cards for node in nodes)
    most = max(node.cards for node in nodes) if gpu else 64
    layouts = [(None, 1)] if engine == "vllm" and not gpu else _layouts(model, footprint.heads, most, gpu)
    # Short of memory for a useful cache, more cards are better. A CPU takes the cache that it can get.
    useful = [(layout, 1.0) for layout in layouts]
    tries = useful + [(layout, _LEAST_CACHE) for layout in reversed(layouts)] if gpu else [(layouts[0], _LEAST_CACHE)]
    placements = [_estimate(footprint, *layout, gpu, cache) for layout, cache in tries]
    for placement in placements:
        if any(fits(placement, node) for node in nodes):
            return placement
    least = min(placements, key=lambda placement: placement.device_bytes)
    if not gpu:
        raise InputError(
            f"it needs {gigabytes(least.devices * least.device_bytes)} of main memory, and the largest node has "
            f"{gigabytes(max(node.memory for node in nodes))}. Use `dtype: bfloat16`, a GPU or a smaller model."
        )
    room = max(node.card_memory for node in nodes if node.cards >= least.devices)
    raise InputError(
        f"it fits no node. On {least.describe()} it needs {gigabytes(least.device_bytes)} a card, where "
        f"{gigabytes(_USABLE * room)} can be used. Use `dtype: bfloat16`, more 'devices', or a node with more memory."
    )


def _layouts(model: ModelSpec, heads: Sequence[int], most: int, gpu: bool) -> list[tuple[str | None, int]]:
    """Return each kind of parallelism and number of devices that the spec allows, the fewest devices first."""
    if (model.devices or 1 + (model.parallel != "auto")) > most:
        asked = f"devices: {model.devices}" if model.devices else f"parallel: {model.parallel}"
        raise InputError(f"{quote(asked)} needs more cards on one node than the {most} that there are. Drop it.")
    counts = [model.devices] if model.devices else range(1 if model.parallel == "auto" else 2, most + 1)
    found: list[tuple[str | None, int]] = []
    for count in counts:
        if count == 1:
            found.append((None, 1))
        elif model.parallel != "pipeline" and heads and not any(number % count for number in heads):
            found.append(("tensor", count))
        elif model.parallel == "pipeline" or (model.parallel == "auto" and gpu):
            found.append(("pipeline", count))
    if not found and not heads:
        raise InputError(
            "transformers can't shard this family, or weights quantised like these. "
            "Use `parallel: pipeline`, or one device."
        )
    if not found:
        dividing = [count for count in range(1, min(heads) + 1) if not any(number % count for number in heads)]
        raise InputError(
            f"its {' and '.join(map(str, heads))} heads (of queries and of keys) or experts don't divide among "
            f"{counts[-1]} ranks. Set 'devices' to one of {quote(dividing)}, or use `parallel: pipeline`."
        )
    return found


def _estimate(footprint: Footprint, parallel: str | None, count: int, gpu: bool, cache: float) -> Placement:
    shared = footprint.weights + (cached := max(int(cache * footprint.cache), footprint.least_cache))
    if parallel == "tensor":
        whole = footprint.unsharded + cached * footprint.unsharded_cache
        return Placement("tensor", count, gpu, (shared - whole) // count + whole + footprint.head + footprint.lens)
    return Placement("pipeline" if parallel else "single", count, gpu, (shared + footprint.lens) // count)


def fits(placement: Placement, node: Node) -> bool:
    """Say whether a node can hold one replica of this placement."""
    if not node.cores:
        return False
    if placement.gpu:
        return node.cards >= placement.devices and placement.device_bytes <= _USABLE * node.card_memory
    return placement.devices * placement.device_bytes <= node.memory


def cores_each(placement: Placement, nodes: Sequence[Node], most: int | None) -> float:
    """Return the cores that one replica holds. `most` is the spec's `replicas`."""
    counts = [node.cores for node in nodes if fits(placement, node)]
    if placement.gpu:
        shares = (node.cores / (node.cards // placement.devices) for node in nodes if fits(placement, node))
        share = min(2 * placement.devices, *shares)
        return int(share) or int(100 * share) / 100
    # One batch on all cores reads the weights once a step, so a node gets several replicas only on request.
    for share in range(min(counts), 0, -1):
        if sum(count // share for count in counts) >= (most or 1):
            return share
    return max(100 // -(-(most or 1) // sum(counts)), 1) / 100


def capacity(placement: Placement, cores: float, nodes: Sequence[Node]) -> int:
    """Return how many replicas these nodes hold, when no other job runs."""
    count = 0
    for node in nodes:
        if fits(placement, node):
            by_memory = node.memory // max(placement.devices * placement.device_bytes, 1)
            by_devices = node.cards // placement.devices if placement.gpu else by_memory
            count += min(int(node.cores / cores + 1e-9), by_devices)
    return count


def gigabytes(count: float) -> str:
    """Write a number of bytes for a message."""
    return f"{count / 1e9:.1f} GB"
