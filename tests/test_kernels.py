"""The attention kernels against a dense mask, as far as a CPU can run them, and the script that does so on a GPU."""

import json

import gpu_check
import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from reflect_r1.backbones import kernels
from reflect_r1.backbones.loading import load_backbone
from reflect_r1.backbones.tree import PrefixTree


@pytest.fixture
def case(qwen_path):
    """Branches, then query, key and value, then the right output. The tree spans several of flex's blocks."""
    stem = list(range(150))
    tree, rows = (
        PrefixTree(load_backbone(qwen_path)),
        [stem + [1] * 40, stem[:70] + [2] * 130, stem + [1] * 9 + [3] * 5],
    )
    paths = [tree.add(row)[1] for row in rows]
    mask = torch.zeros(tree.size, tree.size, dtype=torch.bool)
    for path in paths:
        for place, slot in enumerate(path):
            mask[slot, path[: place + 1]] = True
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(1, tree.size, heads, 16, generator=generator).transpose(1, 2) for heads in (4, 2, 2)]
    return tree.growth.branches, inputs, scaled_dot_product_attention(*inputs, mask, scale=0.3, enable_gqa=True)


def attend(name, case, device="cpu"):
    branches, inputs, _ = case
    return kernels.KERNELS[name](branches, torch.device(device))(0, *(it.to(device) for it in inputs), 0.3)


@pytest.mark.parametrize("name", ["sdpa", pytest.param("flex", marks=pytest.mark.slow)])
def test_the_forward_pass_is_dense_attention(name, case):
    torch.testing.assert_close(attend(name, case), case[2])


def test_varlen_is_given_the_right_layout(case, monkeypatch):
    assert attend("varlen", case, "meta").shape == case[2].shape  # torch's own checks; the kernel needs CUDA

    def stand_in(query, key, value, query_starts, key_starts, longest_query, longest_key, scale, **options):
        assert options == {"window_size": (-1, 0), "enable_gqa": True}
        assert (longest_query, longest_key) == (query_starts.diff().max(), key_starts.diff().max())
        parts = [
            [part.transpose(0, 1)[None] for part in it.split(starts.diff().tolist())]
            for it, starts in ((query, query_starts), (key, key_starts), (value, key_starts))
        ]
        outputs = [
            scaled_dot_product_attention(
                q, k, v, causal_lower_right(q.size(2), k.size(2)), scale=scale, enable_gqa=True
            )
            for q, k, v in zip(*parts, strict=True)
        ]
        return torch.cat(outputs, dim=2)[0].transpose(0, 1)

    monkeypatch.setattr(kernels, "varlen_attn", stand_in)
    torch.testing.assert_close(attend("varlen", case), case[2])


def test_the_gpu_check_passes_a_right_kernel_and_fails_a_wrong_one(capsys, monkeypatch):
    def across_branches(branches, device):
        return lambda layer, *qkv: scaled_dot_product_attention(*qkv[:3], is_causal=True, enable_gqa=True)

    monkeypatch.setitem(kernels.KERNELS, "wrong", across_branches)
    monkeypatch.setenv("REFLECT_R1_CACHE", "restored afterwards")
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main(["--shapes", "tiny", "--kernels", "sdpa", "wrong", "--json"])
    rows = {row["run"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert [row["ok"] for row in rows.values()] == [True, True, False, True]
    assert 0 < rows["tree, sdpa"]["tokens"] < rows["plain recipe"]["tokens"]
    assert rows["tree, sdpa"]["gradient_error"] < 0.03 and rows["tree, wrong"]["gradient_error"] > 0.3
