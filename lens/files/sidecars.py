"""The files beside a lens: the JSON in which some tools describe it, and a template lens's list of phrases."""

from pathlib import PurePath

MLX_SUMS = "jsum.safetensors"
"""The checkpoint of a jlens-mlx fit. Only its name tells it from a finished lens."""

_IN_THE_FOLDER = {"lens.safetensors": ["metadata.json"], MLX_SUMS: ["ckpt.json"]}


def sidecar_names(lens: PurePath) -> list[str]:
    """Return the names that the JSON files may have, in the lens's folder."""
    if lens.suffix.lower() not in (".npz", ".safetensors"):
        return []
    return [f"{lens.stem}{kind}.json" for kind in (".sidecar", ".provenance", "")] + _IN_THE_FOLDER.get(lens.name, [])


def phrases_name(lens: PurePath) -> str:
    """Return the name of the text file that lists a template lens's phrases, in the lens's folder."""
    if lens.stem.startswith("templates"):
        return f"template_words{lens.stem.removeprefix('templates')}.txt"
    return f"{lens.stem}_words.txt"


def names_beside(lens: PurePath) -> list[str]:
    """Return the names of all files that must go where a lens goes, if they exist."""
    return sidecar_names(lens) + [phrases_name(lens)] * (lens.suffix.lower() == ".safetensors")
