"""Large jobs of a tiny model in five arms: on two nodes on loopback, and then their analysis, report and check."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsvc.jobs.experiment.conclusions import conclude, last_analysed
from jsvc.service import submit
from jsvc.storage.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))


def seconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.monotonic()
    call(*arguments, **options)
    return time.monotonic() - began


def main() -> None:
    import tiny
    from clusters import loopback_cluster
    from studies import JSVC, changed, save, study

    with tempfile.TemporaryDirectory() as name, loopback_cluster() as cluster:
        import ray

        for _ in range(2):
            cluster.add_node(num_cpus=1)
        ray.init(cluster.address, log_to_driver=False)
        folder = Path(name)
        spec = study(folder, tiny.save_model(folder / "model", tiny.FAMILIES["llama"]()), items=5000)
        spec = changed(spec, {"formats.chat": ..., "formats.raw.max_new_tokens": 8, "conditions.control.seeds": 3})
        per_item = {}
        for count in (500, 5000):
            # The last items, so that both jobs' prompts are equally long.
            (record,) = submit(changed(spec, {"name": f"n{count}", "items.offset": 5000 - count}), folder / "results")
            per_item[count] = record.seconds / count
            print(f"{count:>5} items  {1000 * per_item[count]:.1f} ms each, {record.trials_done} rows")
        print(f"ratio        {per_item[5000] / per_item[500]:.2f}")
        print(f"driver peak  {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")

        def command(*words: Any) -> float:
            return seconds(subprocess.run, [JSVC, *words], check=True, capture_output=True)

        store, page = Store(folder / "results"), folder / "report.html"
        print(f"contrasts    {seconds(conclude, store, record, *last_analysed(store, record)):.1f} s")
        took = command("report", "n5000", "--store", store.address, "-o", page)
        print(f"report       {took:.1f} s, {page.stat().st_size / 1e6:.1f} MB")
        print(f"query        {command('query', 'SELECT count(*) FROM generations', '--store', store.address):.2f} s")
        print(f"--help       {command('--help'):.2f} s")
        for count in (5000, 50_000):
            path = save(folder, spec | {"items": study(folder, "", items=count)["items"]})
            print(f"validate     {command('validate', path, '--store', folder / 'none'):.1f} s for {count:,} items")


if __name__ == "__main__":
    main()
