"""Is the driver the limit? Units on 1 replica and on 32, with an engine that only waits, and real Parquet commits."""

import sys
import tempfile
import time
from pathlib import Path

import click

from jsvc.schemas.runtime.hardware import Placement
from jsvc.service.cluster.private import private_cluster
from jsvc.storage.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))


def rate(replicas: int, seconds: float, rounds: int, store: Store) -> float:
    """Units a second, from the moment when every replica has started."""
    import ray
    import waiting

    from jsvc.service.driver.ray_pool.pool import Pool
    from jsvc.workers.nodes import Nodes
    from jsvc.workers.replica_config import ReplicaConfig

    ray.cloudpickle.register_pickle_by_value(waiting)
    config = ReplicaConfig(waiting.setup(), None, Placement("single", 1, False, 1), 0.01, waiting.WaitingRank)
    units = waiting.units(range(1000 * rounds), milliseconds=int(1000 * seconds))
    started, times = 0, []
    for news in Pool(config, Nodes(), units, replicas, print).run():
        started += bool(news.hardware)
        for unit, _ in news.finished:
            rows = [{"item": unit.name, "seed": n, "token_ids": list(range(256)), "text": "x" * 999} for n in range(60)]
            store.commit("generations", "waiting", str(replicas), unit.name, rows)
            times += [time.monotonic()] if started == replicas else []
        if len(times) > rounds * replicas:
            break
    return rounds * replicas / (times[rounds * replicas] - times[0])


@click.command()
@click.option("--replicas", default=32, show_default=True)
@click.option("--seconds", default=1.0, show_default=True, help="What a unit takes. A real one takes far longer.")
@click.option("--rounds", default=15, show_default=True, help="Units timed on each replica.")
def main(replicas: int, seconds: float, rounds: int) -> None:
    with private_cluster(), tempfile.TemporaryDirectory() as folder:
        one, many = (rate(count, seconds, rounds, Store(folder)) for count in (1, replicas))
    print(f"1 replica    {one:.2f} units/s\n{replicas} replicas  {many:.2f} units/s\nratio        {many / one:.1f}")


if __name__ == "__main__":
    main()
