"""Attention of one new token for each row over its pages, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rlcore.engines.native.cache import LayerPages
from rlcore.engines.native.pages import PAGE
from rlcore.models.layout import Attention, Heads

_PROGRAMS = 1024  # enough to fill a GPU. With few rows, each one's pages are split among several
_MOST_SPLITS = 32
# Otherwise Triton builds another kernel for a value of 1 or a multiple of 16, which start-up has not checked.
_jit = triton.jit(do_not_specialize=["width", "splits", "window"])


@_jit
def store_kernel(
    key, value, keys, values, tables, positions, width,
    kv_heads: tl.constexpr, key_dim: tl.constexpr, value_dim: tl.constexpr,
    key_block: tl.constexpr, value_block: tl.constexpr, page_size: tl.constexpr,
):  # fmt: skip
    """Writes one head of one row's new key and value."""
    head, row = tl.program_id(0), tl.program_id(1)
    position = tl.load(positions + row)
    tile = tl.load(tables + row * width + position // page_size).to(tl.int64) * kv_heads + head
    offset, source = position % page_size, row * kv_heads + head
    k, v = tl.arange(0, key_block), tl.arange(0, value_block)
    new_key = tl.load(key + source * key_dim + k, mask=k < key_dim)
    new_value = tl.load(value + source * value_dim + v, mask=v < value_dim)
    tl.store(keys + (tile * key_dim + k) * page_size + offset, new_key, mask=k < key_dim)
    tl.store(values + (tile * page_size + offset) * value_dim + v, new_value, mask=v < value_dim)


@_jit
def attend_kernel(
    query, keys, values, tables, positions, sums, tops, masses, width, splits, scale, softcap, window,
    kv_heads: tl.constexpr, group: tl.constexpr, group_block: tl.constexpr,
    key_dim: tl.constexpr, value_dim: tl.constexpr,
    key_block: tl.constexpr, value_block: tl.constexpr, page_size: tl.constexpr,
):  # fmt: skip
    """The heads that share a key head, over one split of a row's pages. A softcap or window of 0 is none."""
    head, row, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    g, k, v = tl.arange(0, group_block), tl.arange(0, key_block), tl.arange(0, value_block)
    offsets = tl.arange(0, page_size)
    heads = (row * kv_heads + head) * group + g
    q = tl.load(query + heads[:, None] * key_dim + k, mask=(g[:, None] < group) & (k < key_dim), other=0.0)

    end = tl.load(positions + row).to(tl.int32) + 1
    first = tl.where(window > 0, tl.maximum(end - window, 0), 0)
    last_page = tl.cdiv(end, page_size)
    share = tl.cdiv(last_page - first // page_size, splits)
    first_page = first // page_size + split * share

    top, mass = tl.full([group_block], -1e30, tl.float32), tl.zeros([group_block], tl.float32)
    total = tl.zeros([group_block, value_block], tl.float32)
    for index in range(first_page, tl.minimum(first_page + share, last_page)):
        tile = tl.load(tables + row * width + index).to(tl.int64) * kv_heads + head
        at = index * page_size + offsets
        seen = (at >= first) & (at < end)
        page_keys = tl.load(
            keys + (tile * key_dim + k[:, None]) * page_size + offsets, mask=k[:, None] < key_dim, other=0.0
        )
        page_values = tl.load(
            values + (tile * page_size + offsets[:, None]) * value_dim + v,
            mask=seen[:, None] & (v < value_dim),
            other=0.0,
        )
        scores = tl.dot(q, page_keys, input_precision="ieee") * scale
        if softcap > 0:
            scores = (2 * tl.sigmoid(2 * scores / softcap) - 1) * softcap  # tanh
        scores = tl.where(seen[None, :], scores, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        mass, top = mass * fade + tl.sum(weights, 1), higher
        total = total * fade[:, None] + tl.dot(
            weights.to(page_values.dtype), page_values, input_precision="ieee"
        )

    own = heads * splits + split
    tl.store(tops + own, top, mask=g < group)
    tl.store(masses + own, mass, mask=g < group)
    tl.store(sums + own[:, None] * value_dim + v, total, mask=(g[:, None] < group) & (v < value_dim))


@_jit
def join_kernel(
    sums, tops, masses, sinks, output, splits,
    has_sinks: tl.constexpr, heads: tl.constexpr, value_dim: tl.constexpr,
    value_block: tl.constexpr, split_block: tl.constexpr,
):  # fmt: skip
    """Joins the splits of one head of one row, and its sink, in one softmax."""
    head = tl.program_id(0)
    s, v = tl.arange(0, split_block), tl.arange(0, value_block)
    own = head * splits + s
    top = tl.load(tops + own, mask=s < splits, other=-1e30)
    sink = -1e30
    if has_sinks:
        sink = tl.load(sinks + head % heads).to(tl.float32)
    highest = tl.maximum(tl.max(top, 0), sink)
    fade = tl.exp(top - highest)
    mass = tl.sum(fade * tl.load(masses + own, mask=s < splits, other=0.0), 0) + tl.exp(sink - highest)
    parts = tl.load(
        sums + own[:, None] * value_dim + v, mask=(s[:, None] < splits) & (v < value_dim), other=0.0
    )
    tl.store(output + head * value_dim + v, tl.sum(parts * fade[:, None], 0) / mass, mask=v < value_dim)


def constants(heads: Heads) -> dict[str, int]:
    """What the kernels are compiled for. Blocks are powers of two, and a product takes at least 16."""

    def block(size: int) -> int:
        return max(16, triton.next_power_of_2(size))

    group = heads.queries // heads.keys
    return {
        **{"heads": heads.queries, "kv_heads": heads.keys, "group": group, "group_block": block(group)},
        **{"key_dim": heads.key_dim, "key_block": block(heads.key_dim), "page_size": PAGE},
        **{"value_dim": heads.value_dim, "value_block": block(heads.value_dim), "split_block": _MOST_SPLITS},
    }


def stages(heads: Heads, dtype: torch.dtype) -> int:
    """How many pages are loaded ahead. They must fit the 99 kB of shared memory that every GPU has."""
    return max(1, min(3, 48 * 1024 // (PAGE * (heads.key_dim + heads.value_dim) * dtype.itemsize)))


def paged_attention(
    query: Tensor,  # [rows, heads, dim], contiguous like the next two
    key: Tensor,
    value: Tensor,
    layer: LayerPages,
    tables: Tensor,  # [rows, pages], each row's pages in order
    positions: Tensor,  # [rows], of the new tokens
    attention: Attention,
) -> Tensor:
    """Store the new keys and values, and return the output [rows, heads, dim]."""
    rows, heads = len(query), Heads(query.shape[1], key.shape[1], key.shape[2], value.shape[2])
    known = constants(heads) | {"has_sinks": attention.sinks is not None}

    def those_of(kernel: triton.JITFunction) -> dict[str, int]:
        return {name: known[name] for name in kernel.arg_names if name in known}

    splits = max(1, min(_MOST_SPLITS, _PROGRAMS // (rows * heads.keys)))
    sums = query.new_empty(rows, heads.queries, splits, heads.value_dim, dtype=torch.float32)
    tops, masses = sums.new_empty(sums.shape[:3]), sums.new_empty(sums.shape[:3])
    output = query.new_empty(rows, heads.queries, heads.value_dim)
    pages = layer.keys, layer.values, tables, positions
    store_kernel[heads.keys, rows](key, value, *pages, tables.stride(0), **those_of(store_kernel))
    attend_kernel[heads.keys, rows, splits](
        *(query, *pages, sums, tops, masses, tables.stride(0), splits),
        *(float(attention.scale), float(attention.softcap or 0), attention.window or 0),
        **those_of(attend_kernel),
        num_stages=stages(heads, query.dtype),
    )
    sinks = tops if attention.sinks is None else attention.sinks
    join_kernel[(rows * heads.queries,)](sums, tops, masses, sinks, output, splits, **those_of(join_kernel))
    return output
