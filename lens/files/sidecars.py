"""The JSON files in which some tools describe a lens, beside its `.npz` or `.safetensors` file."""

from pathlib import PurePath

MLX_SUMS = "jsum.safetensors"
"""The checkpoint of a jlens-mlx fit. Only its name tells it from a finished lens."""

_IN_THE_FOLDER = {"lens.safetensors": ["metadata.json"], MLX_SUMS: ["ckpt.json"]}


def sidecar_names(lens: PurePath) -> list[str]:
    """Return the names that such files may have, in the lens's folder."""
    if lens.suffix.lower() not in (".npz", ".safetensors"):
        return []
    return [f"{lens.stem}{kind}.json" for kind in (".sidecar", ".provenance", "")] + _IN_THE_FOLDER.get(lens.name, [])
