"""An edit, a grader and a metric of one's own. `spec.yaml` names each as own_code.py:NAME."""

import re

import torch


def project_out(h, at, field):
    """Remove the lens direction of the word in one of the item's fields, as `edit: ablate` does."""
    v = torch.nn.functional.normalize(at.direction(at.item[field]), dim=0)
    return h - (h @ v)[:, None] * v


def mentions(text, gold, item):
    """Count a text as right if it has the gold answer anywhere."""
    return gold.lower() in text.lower()


def says_the_step(trial):
    """Say whether the model wrote the word that it should only have thought."""
    return bool(re.search(rf"\b{re.escape(trial.item['intermediate'])}\b", trial.text, re.IGNORECASE))
