"""This machine's cards and the NVLink bridges between them, from nvidia-smi. Ray knows only how many there are."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from ...schemas.errors import RunError

_SECONDS = 60


@dataclass(frozen=True)
class Card:
    """One GPU, as nvidia-smi describes it."""

    index: int
    """The card's number in nvidia-smi, which follows the PCI bus."""
    uuid: str
    name: str
    mebibytes: int
    driver: str
    bridged: frozenset[int]
    """The cards that NVLink joins it to."""


def read_cards() -> list[Card]:
    """Return the cards that CUDA_VISIBLE_DEVICES leaves, in its order. Without a driver that works there are none."""
    listing = _nvidia_smi("--query-gpu=index,uuid,memory.total,driver_version,name", "--format=csv,noheader,nounits")
    links = _links(_nvidia_smi("topo", "-m")) if listing else {}
    rows = re.findall(r"^(\d+), (\S+), (\d+), (\S+), (.+)$", listing, re.MULTILINE)
    cards = []
    for index, uuid, memory, driver, name in rows:
        cards.append(Card(int(index), uuid, name, int(memory), driver, links.get(int(index), frozenset())))
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    names = [name.strip() for name in chosen.split(",") if name.strip()]
    return [card for name in names for card in cards if name == str(card.index) or card.uuid.startswith(name)]


def _nvidia_smi(*arguments: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise RunError(f"nvidia-smi has not answered in {_SECONDS} s. A card may be hung: see `dmesg`.") from None
    return "" if done.returncode else done.stdout


def _links(matrix: str) -> dict[int, frozenset[int]]:
    """Return the cards that NVLink joins each card to, from the matrix of `nvidia-smi topo -m`.

    A card's row has a cell for each card, and then others. `NV4` is a link of four lanes.
    """
    rows = [line.split() for line in matrix.splitlines() if re.match(r"GPU\d+\s", line)]
    cards = [int(row[0].removeprefix("GPU")) for row in rows]
    return {
        card: frozenset(other for other, cell in zip(cards, row[1:], strict=False) if re.fullmatch(r"NV\d+", cell))
        for card, row in zip(cards, rows, strict=True)
    }


def by_bridge(cards: Sequence[Card]) -> list[list[Card]]:
    """Return each set of cards that NVLink joins, and last, as one set, the cards that it joins to none of these."""
    groups: list[list[Card]] = []
    for card in cards:
        joined = [group for group in groups if any(other.index in card.bridged for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), card])
    lone = [group[0] for group in groups if len(group) == 1]
    return [group for group in groups if len(group) > 1] + ([lone] if lone else [])


def visible(cards: Sequence[Card]) -> dict[str, str]:
    """Return the variables that show a process these cards, in this order.

    Left alone, CUDA numbers the fastest first.
    """
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(str(card.index) for card in cards)}
