"""Texts for a template lens on a tiny model, and the lens's formula worked plainly."""

import random

import tiny
import torch
from in_process import write_json
from plain import Plain
from safetensors.torch import save_file

PHRASES = ["New York", "New Delhi", "ice cream", "São Paulo", "Rome"]


def texts(count=60, seed=0):
    """Each phrase's texts end alike, so that there is something to learn, and they differ in length."""
    draw = random.Random(seed)
    return [
        {"text": "".join(draw.choices("abcdef ", k=draw.randint(2, 14))) + "vwxyz"[n % 5], "phrase": PHRASES[n % 5]}
        for n in range(count)
    ]


def template_spec(folder, model, items=None, **fields):
    path = write_json(folder / f"{fields.get('name', 'phrases')}.json", items or texts())
    model = {"id": str(model), "label": "tiny"}
    return {"name": "phrases", "kind": "fit", "method": "template", "model": model, "items": path} | fields


def plain_templates(model, items, ridge=0.1, layers=range(tiny.DEPTH)):
    """As [layers, phrases, d], from all states at once, read one text at a time."""
    plain, tokenizer, found = Plain(model, None, tiny.VOCABULARY), tiny.tokenizer(), []
    runs = [plain.forward(tuple(tokenizer(item["text"]).input_ids), None) for item in items]
    phrases = list(dict.fromkeys(item["phrase"] for item in items))
    for layer in layers:
        states = torch.stack([run.states[layer][-1] for run in runs]).double()
        covariance = torch.cov(states.T, correction=0)
        inverse = torch.linalg.inv(covariance + ridge * covariance.diag().mean() * torch.eye(tiny.WIDTH))
        means = [states[[item["phrase"] == phrase for item in items]].mean(0) for phrase in phrases]
        found.append(torch.stack([inverse @ (mean - states.mean(0)) for mean in means]))
    return torch.stack(found).float()


def save_published(folder, templates, layers, phrases=PHRASES, name="", **metadata):
    """In the published layout."""
    tensors = {"templates": templates, "layers": torch.tensor(layers), "word_ids": 7 + torch.arange(len(phrases))}
    save_file(tensors, path := folder / f"templates{name}.safetensors", {"space": "raw"} | metadata)
    lines = "".join(f"{row}\t{phrase}\n" for row, phrase in enumerate(phrases))
    (folder / f"template_words{name}.txt").write_text(lines, encoding="utf-8")
    return path
