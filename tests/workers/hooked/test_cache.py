"""The paged cache against a plain list for each slot, under any order of takes, copies, writes and releases."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jsvc.workers.hooked.cache.slot_cache import CacheEntry, LayerRange, SlotCache
from jsvc.workers.hooked.forward.paged_attention import BagDecode, PagedDecode
from jsvc.workers.hooked.forward.segments import Prefill
from jsvc.workers.hooked.forward.uploads import StagedUploads, Uploads

CPU, SHARED, GROUP, WIDTH = torch.device("cpu"), 2, 3, 4
ACTIONS = st.tuples(st.sampled_from(["take", "copy", "release", "read", "decode", "resize"]), st.integers(0, 99))


def plain_attention(queries, keys, values, window, softcap):
    """For one row, whose queries are those of its last positions."""
    keys, values = (shared.repeat_interleave(GROUP, 0) for shared in (keys, values))
    scores = queries @ keys.mT * 0.5
    scores = scores if softcap is None else softcap * (scores / softcap).tanh()
    distance = torch.arange(keys.shape[1])[-queries.shape[1] :, None] - torch.arange(keys.shape[1])
    return scores.masked_fill((distance < 0) | (distance >= (window or 999)), -torch.inf).softmax(2) @ values


@pytest.mark.parametrize("kernel", [PagedDecode, BagDecode, Prefill])
@given(
    st.lists(ACTIONS, min_size=8, max_size=25), st.sampled_from([None, 6]), st.sampled_from([None, 2.0]), st.booleans()
)
def test_attention_over_pages_equals_plain_attention(kernel, actions, window, softcap, staged):
    generator, entry = torch.Generator().manual_seed(0), CacheEntry((SHARED, WIDTH), torch.float32, CPU, True, window)
    cache, texts = SlotCache(LayerRange(-1, 0), {(0, "keys"): entry, (0, "values"): entry}), {}

    def make_room(slots, tokens):
        lengths = [text.shape[2] + tokens for text in texts.values()]
        cache.resize_arenas(cache.places_for(lengths + [max(lengths, default=0)] * slots))

    def attend(kind, slots, counts):
        uploads = StagedUploads(torch.zeros(9999, dtype=torch.long)) if staged else Uploads(CPU)
        segment = kind(cache, slots[0].index, [texts[slot].shape[2] for slot in slots], counts, uploads)
        cache.flush()
        if staged:
            uploads.send()
        new = torch.randn(2, len(slots), SHARED, max(counts), WIDTH, generator=generator)
        queries = torch.randn(len(slots), SHARED * GROUP, max(counts), WIDTH, generator=generator)
        found = segment.attend(0, window, queries, *new, 0.5, softcap)
        for row, (slot, count) in enumerate(zip(slots, counts, strict=True)):
            texts[slot] = torch.cat([texts[slot], new[:, row, :, :count]], dim=2)
            expected = plain_attention(queries[row, :, :count], *texts[slot], window, softcap)
            torch.testing.assert_close(found[row, :, :count], expected)

    for action, number in actions:
        chosen = cache.slots[number % len(texts)] if texts else None
        if action == "take" or not chosen:
            make_room(1, 0)
            texts[cache.take()] = torch.zeros(2, SHARED, 0, WIDTH)
        elif action == "copy":
            make_room(1, 0)
            texts[cache.take(chosen)] = texts[chosen]
        elif action == "release":
            cache.release(chosen)
            del texts[chosen]
        elif action == "resize":
            make_room(number % 3, number % 7)
        elif action == "read":
            make_room(0, 9)
            slots = cache.slots[chosen.index :]
            attend(Prefill, slots, [1 + (number + 4 * row) % 9 for row in range(len(slots))])
        else:
            make_room(0, 1)
            attend(kernel, cache.slots, [1] * len(texts))
    if texts:
        make_room(0, 1)
        attend(kernel, cache.slots, [1] * len(texts))
