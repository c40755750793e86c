"""This machine as a node, before any Ray runs on it."""

import os
import platform

import psutil
import torch

from ...schemas.errors import InputError, first_line
from ...schemas.runtime.hardware import Node


def card_memory() -> int:
    """Return the bytes of the smallest card that this process sees, or 0 if it sees none."""
    cards = range(torch.cuda.device_count())  # NVML counts them, and CUDA may still refuse to start.
    try:
        return min((torch.cuda.get_device_properties(card).total_memory for card in cards), default=0)
    except RuntimeError as error:
        raise InputError(
            f"this machine has cards that torch can't use ({first_line(error)[:160]}). Install a driver that runs "
            f"CUDA {torch.version.cuda}, or set CUDA_VISIBLE_DEVICES='' to run on the CPU."
        ) from None


def this_machine() -> Node:
    """Return this machine's cores, memory and cards."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Node("", platform.node(), cores, psutil.virtual_memory().total, torch.cuda.device_count(), card_memory())
