"""The experiment as a lab would write it: one item at a time, forward hooks, eager attention, and no cache at all.

It shares nothing with the engine but the trial's definition and the controls' random unit vectors.
"""

import json
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.linalg import pinv
from transformers import AutoModelForCausalLM

from jsvc.lens.noise import unit_noise


@dataclass
class Run:
    logits: torch.Tensor = None
    states: dict = field(default_factory=dict)
    """By layer, after any edit."""
    changes: dict = field(default_factory=dict)
    """By layer and position, as the next three are."""
    shares: dict = field(default_factory=dict)
    shifts: dict = field(default_factory=dict)
    selected: dict = field(default_factory=dict)


def acts(edit, layer, position):
    if edit.edit == "several":
        return any(acts(part, layer, position) for part in edit.edits)
    if hasattr(edit, "of"):
        return acts(edit.of, layer, position)
    return layer in edit.layers and any(low <= position < high for low, high in edit.positions)


def projected(vector, columns):
    return columns @ pinv(columns) @ vector


class Plain:
    def __init__(self, folder, matrices, vocabulary, centre=False, vectors=None):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        decoder = self.model.get_decoder()
        self.blocks = decoder.h if hasattr(decoder, "h") else decoder.layers
        names = "norm", "ln_f", "final_layer_norm", "final_layernorm"
        self.norm = next(getattr(decoder, name) for name in names if hasattr(decoder, name))
        self.head = self.model.get_output_embeddings()
        self.rows = self.head.weight[:vocabulary].detach()
        if centre:
            self.rows = self.rows - self.rows.mean(0)
        self.matrices, self.vocabulary, self.vectors, self.runs = matrices, vocabulary, vectors, {}

    def generate(self, trial):
        """The new tokens, and the edit share."""
        ids, new = trial.prompt_ids, ()
        while len(new) < trial.decoding.max_new_tokens and not (new and new[-1] in trial.decoding.stop_ids):
            run = self.forward(ids + new, trial.edit)
            new += (int(run.logits[-1].argmax()),)
        return new, float(sum(run.shares.values()) / len(run.shares)) if run.shares else 0.0

    @torch.no_grad()
    def forward(self, ids, edit):
        if (ids, edit) not in self.runs:
            # Every run that the hooks will ask for, before they are on.
            for single in edit.evaluated() if edit else ():
                for other in ((ids, None), (ids, getattr(single, "of", None))):
                    self.forward(*other)
                self.forward(getattr(single, "prompt", getattr(single, "donor", ids)) or ids, None)
            run = self.runs[ids, edit] = Run()
            hook = partial(self.hook, ids, edit, run)
            hooks = [block.register_forward_hook(partial(hook, layer)) for layer, block in enumerate(self.blocks)]
            run.logits = self.model(torch.tensor([ids]), use_cache=False).logits[0, :, : self.vocabulary]
            for hook in hooks:
                hook.remove()
        return self.runs[ids, edit]

    def hook(self, ids, edit, run, layer, block, arguments, output):
        output = output.clone()
        for position, hidden in enumerate(output[0]):
            if edit and acts(edit, layer, position):
                before = hidden.clone()
                for part in getattr(edit, "edits", [edit]):
                    if acts(part, layer, position):
                        hidden += self.change(ids, part, run, (layer, position), hidden.double()).float()
                run.changes[layer, position] = (hidden - before).double()
                run.shares[layer, position] = (hidden - before).norm() / before.norm()
        run.states[layer] = output[0].clone()
        return output

    def lens_scores(self, layer, hidden):
        return self.head(self.norm(hidden.float() @ self.matrices[layer].T))[..., : self.vocabulary]

    def columns(self, layer, tokens, vectors=None):
        if vectors:
            return self.vectors[vectors][layer][:, None].double()
        return (self.rows[list(tokens)] @ self.matrices[layer]).T.double()

    def change(self, ids, edit, run, at, hidden):
        (layer, position), clean = at, self.runs[ids, None]
        guard = clean.logits[position].topk(getattr(edit, "guard", 0)).indices.tolist()
        other = self.runs[ids, getattr(edit, "of", None)]
        match edit.edit:
            case "ablate_top" | "ablate":
                if edit.edit == "ablate":
                    tokens, protected = [token for token in edit.tokens if token not in guard], edit.protected
                else:
                    scores = self.lens_scores(layer, hidden)
                    scores[guard] = -torch.inf
                    tokens, protected = scores.topk(edit.k).indices.tolist(), guard if edit.protect else []
                span, run.selected[at] = self.columns(layer, tokens, getattr(edit, "vectors", None)), tokens
                return -projected(hidden, span - projected(span, self.columns(layer, protected)))
            case "scale":
                return (edit.factor - 1) * projected(hidden, self.columns(layer, edit.tokens, edit.vectors))
            case "swap":
                pair = self.columns(layer, edit.pair)
                pair = pair / pair.norm(dim=0) if edit.unit else pair
                before = pinv(pair) @ clean.states[layer][position].double()
                run.shifts[at] = before + edit.strength * (before.flip(0) - before) - pinv(pair) @ hidden
                return pair @ run.shifts[at]
            case "component":
                inside = projected(other.changes[at], self.columns(layer, edit.span))
                return inside if edit.inside else other.changes[at] - inside
            case "redirect":
                pair = self.columns(layer, edit.pair)
                along = (pair / pair.norm(dim=0) if edit.of.unit else pair) @ other.shifts[at]
                return along * other.changes[at].norm() / along.norm()
            case "python":  # `bend`, in engines.py. The tiny tokenizer's "a" is token 64.
                rolled = clean.states[layer][position].roll(1).double()
                return json.loads(edit.arguments)["by"] * rolled + position % 3 * self.columns(layer, [64])[:, 0]
            case "steer" if edit.raw:
                return edit.strength * self.columns(layer, (), edit.vectors)[:, 0]
            case "steer":
                columns = self.columns(layer, edit.tokens, edit.vectors)
                along = (columns / columns.norm(dim=0)).sum(1)
                scale = self.runs[edit.prompt, None].states[layer][1:].norm(dim=1).mean()
                return edit.strength * scale * along / along.norm()
            case "patch":
                ours, theirs = (
                    [n for span in spans for n in range(*span)] for spans in (edit.positions, edit.donor_positions)
                )
                return self.runs[edit.donor, None].states[layer][theirs[ours.index(position)]] - hidden
        if edit.match == "layer_mean":
            size = edit.sizes[edit.of.layers.index(layer)]
        else:
            size = (
                other.changes[at] if edit.match == "applied" else self.change(ids, edit.of, Run(), at, hidden)
            ).norm()
        return -size * unit_noise(torch.tensor([edit.noise_key]), layer, torch.tensor([position]), len(hidden))[0]
