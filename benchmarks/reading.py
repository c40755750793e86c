"""Reading 18 layers at every position of 1,000-token chains, against this machine's matrix product."""

import json
import random
import tempfile
from pathlib import Path

import click
from measuring import BLOCK, HEAD, LENS, MODEL, a_lens, describe_machine, lens_option, product_rate, submit
from transformers import AutoTokenizer

from jsvc.prompts.items import read_items
from jsvc.schemas.spec.items_spec import ItemsSpec


@click.command()
@lens_option
@click.option("--chains", default=2, show_default=True, help="And then ten times as many.")
def main(lens: str | None, chains: int) -> None:
    tokenizer, rate = AutoTokenizer.from_pretrained(MODEL), product_rate()
    texts = [item.fields["text"] for item in read_items(ItemsSpec(bundled="passages"))]
    print(describe_machine(rate))
    for count in (chains, 10 * chains):
        shuffled = (" ".join(random.Random(n).choices(texts, k=40)) for n in range(count))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "chains.json")
            path.write_text(json.dumps([tokenizer.decode(tokenizer(text).input_ids[:1000]) for text in shuffled]))
            spec = {
                "kind": "read",
                "lens": a_lens(lens),
                "items": str(path),
                "formats": {"raw": {"template": "{text}", "chat": False}},
                "readout": {"layers": "11-28", "track": {"water": ["water"], "city": ["city"]}},
            }
            ours = submit(spec)
        share = ours.tokens * (29 * BLOCK + 18 * (HEAD + LENS)) / ours.seconds / rate
        print(
            f"{count:>3} chains  {ours.tokens / ours.seconds:.0f} positions/s, {share:.0%} of the product's rate, "
            f"{ours.peak_memory / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    main()
