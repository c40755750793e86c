"""The seeded split of a calibration's items, by cluster, into those that are searched on and those held out."""

from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.statistics.verdicts import FEWEST_FOR_A_VERDICT
from ...prompts.items import Item
from ...schemas.errors import InputError, quote
from ...schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ...storage.store import Store
from ..experiment.plan.item_resolver import random_key


class ItemSplit(NamedTuple):
    """The items' ids in each part."""

    searched: list[list[str]]
    """By cluster, in the order in which the search takes them."""
    held_out: list[str]


def split_items(items: Sequence[Item], share: float, seed: int, store: Store, name: str) -> ItemSplit:
    """Split a spec's items. A cluster that either job has used stays in its part, whatever has changed since."""
    clusters: dict[str, list[str]] = {}
    for item in items:
        clusters.setdefault(item.id if item.cluster is None else item.cluster, []).append(item.id)
    seen, tested = (_used(store, name + part) for part in (SEARCH, CONFIRM))
    order = sorted(clusters, key=lambda cluster: random_key("split", seed, cluster))
    searched = {cluster for cluster in order if not seen.isdisjoint(clusters[cluster])}
    for cluster in (cluster for cluster in searched if not tested.isdisjoint(clusters[cluster])):
        raise InputError(
            f"the cluster {quote(cluster)} now has items that were searched on, and items that were held out. "
            "Undo the change, or give the job a new name and new items."
        )
    free = [cluster for cluster in order if cluster not in searched and tested.isdisjoint(clusters[cluster])]
    searched.update(free[: max(round(share * len(order)) - len(searched), 0)])
    if min(len(searched), len(order) - len(searched)) < FEWEST_FOR_A_VERDICT:
        what = "items" if len(order) == len(items) else "clusters of items"
        raise InputError(
            f"{len(order)} {what} give {len(searched)} to search on and {len(order) - len(searched)} to hold out, and "
            f"each part needs {FEWEST_FOR_A_VERDICT}. Add items, or change calibrate.share."
        )
    held_out = [item for cluster in order if cluster not in searched for item in clusters[cluster]]
    return ItemSplit([clusters[cluster] for cluster in order if cluster in searched], held_out)


def _used(store: Store, job: str) -> set[str]:
    record = store.find_record(job)
    models = [model.model for model in record.models if model.trials_done + model.trials_kept] if record else []
    return {row["item"] for model in models for row in store.read("items", job, model, ["item"])}
