import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICES, seeds
from torch.testing import assert_close

from anyview import AnyviewError, DeltaM, Rope3D, rope_attention
from anyview.encoders.corrections import RigidCorrection
from anyview.encoders.tokens import Places, place_tokens
from anyview.geometry.rope import rotate

HEADS, SIZE = 3, 12


def logits(rope, query, key, at_query, at_key):
    return torch.einsum("bnhd,bmhd->bhnm", rotate(query, rope(at_query)), rotate(key, rope(at_key)))


def some_places(count=7):
    valid = torch.rand(2, count) > 0.3
    return Places(torch.randn(2, count, 3) * valid[..., None], valid)


@given(seeds, st.booleans())
def test_each_heads_logits_depend_only_on_differences_and_on_all_three_axes(seed, dealt):
    torch.manual_seed(seed)
    rope = Rope3D(HEADS, SIZE, length_scale=0.2, base=10, dealt=dealt)
    query, key = torch.randn(2, 2, 5, HEADS, SIZE)
    at_query, at_key = torch.randn(2, 2, 5, 3)
    before, shift = logits(rope, query, key, at_query, at_key), torch.randn(2, 1, 3)
    assert_close(logits(rope, query, key, at_query + shift, at_key + shift), before, atol=1e-4, rtol=0)
    for axis in torch.eye(3):
        assert ((logits(rope, query, key, at_query + axis, at_key) - before).abs().amax((0, 2, 3)) > 0.1).all()


def test_it_is_the_published_formula():
    position, channels = [0.3, -0.7, 1.1], torch.randn(HEADS * SIZE).tolist()
    expected, count = [], HEADS * SIZE // 6
    for pair in range(3 * count):
        angle = position[pair % 3] * 10000 ** (-(pair // 3) / count) / 0.5
        a, b = channels[2 * pair : 2 * pair + 2]
        expected += [a * math.cos(angle) - b * math.sin(angle), b * math.cos(angle) + a * math.sin(angle)]
    table = Rope3D(HEADS, SIZE, length_scale=0.5, dealt=False)(torch.tensor([[position]]))
    assert_close(rotate(torch.tensor(channels).view(1, 1, HEADS, SIZE), table).flatten(), torch.tensor(expected))


@pytest.mark.parametrize("device", DEVICES)
def test_text_and_invalid_tokens_get_plain_attention(device):
    query, key, value = torch.randn(3, 2, 5, HEADS, SIZE, device=device)
    table = Rope3D(HEADS, SIZE)(torch.full((2, 5, 3), torch.nan, device=device), query[..., 0, 0] > 99)
    weights = (torch.einsum("bnhd,bmhd->bhnm", query, key) / SIZE**0.5).softmax(3)
    assert_close(rope_attention(query, key, value, table, table), torch.einsum("bhnm,bmhd->bnhd", weights, value))


@pytest.mark.parametrize("device", DEVICES)
def test_tables_and_corrections_stay_float32_in_a_bfloat16_model(device):
    rope, delta, places = Rope3D(HEADS, SIZE), DeltaM(4, 8, spread=1.0).to(device), some_places()
    places = Places(places.points.to(device), places.valid.to(device))
    summary, plain = torch.randn(2, 4, device=device), rope(places.points)
    expected = delta.correct(delta(summary), places, plain)
    with torch.autocast(device, torch.bfloat16):
        assert_close(delta.correct(delta(summary), places, rope.bfloat16()(places.points)), expected, atol=0, rtol=0)


def test_a_head_that_would_split_a_pair_is_refused():
    with pytest.raises(AnyviewError, match="multiple of 6, not 15"):
        Rope3D(8, 15)


@given(seeds, st.sampled_from([6, 36, 120]), st.sampled_from([0.01, 1.0, 1e3]))
def test_delta_m_is_a_rotation(seed, size, spread):
    torch.manual_seed(seed)
    matrix = DeltaM(4, 8, size, spread)(torch.randn(3, 4)).double()
    assert_close(matrix @ matrix.mT, torch.eye(size).double().expand_as(matrix), atol=1e-5, rtol=0)
    assert_close(matrix.det(), torch.ones(3).double(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [6, HEADS * SIZE])
def test_delta_m_mixes_each_valid_tokens_code(size):
    places, delta = some_places(), DeltaM(4, 8, size, spread=1.0)
    plain, matrix = Rope3D(HEADS, SIZE)(places.points), delta(torch.randn(2, 4))
    mixed = torch.einsum("bij,bnfj->bnfi", matrix, plain.unflatten(2, (-1, size))).flatten(2)
    assert_close(delta.correct(matrix, places, plain), mixed.where(places.valid[..., None], plain))


@pytest.mark.parametrize("kind", ["6x6", "full", "rigid"])
def test_a_zero_head_is_plain_rope_and_still_learns(kind):
    rope, places = Rope3D(HEADS, SIZE), some_places()
    size = {"6x6": 6, "full": rope.width}.get(kind)
    head = DeltaM(4, 8, size, spread=0.0) if size else RigidCorrection(4, 8, rope, spread=0.0)
    table = head.correct(head(torch.randn(2, 4)), places, rope(places.points))
    assert torch.equal(table, rope(places.points))
    (table * torch.randn_like(table)).sum().backward()
    assert 1e-3 < head.head[-1].weight.grad.abs().max() < 1e3


def test_the_rigid_arm_can_undo_a_rigid_error():
    rope, places = Rope3D(HEADS, SIZE), some_places()
    x, y, z = places.points.unbind(2)
    quarter_turn_and_shift = torch.tensor([0, 0, math.pi / 2, 0.1, 0.2, 0.3]).expand(2, 6)
    table = RigidCorrection(4, 8, rope).correct(quarter_turn_and_shift, places, None)
    assert_close(table, rope(torch.stack([0.1 - y, 0.2 + x, 0.3 + z], dim=2), places.valid))


@given(seeds, st.integers(9, 30), st.integers(9, 30))
def test_a_token_stands_on_a_real_pixel_of_its_own_cell(seed, height, width):
    torch.manual_seed(seed)
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    valid = torch.rand(1, height, width) > 0.5
    valid[:, : height // 3 + 1, : width // 4 + 1] = False
    places = place_tokens(torch.stack([rows, columns, rows * 0 + 1])[None].float() * valid[:, None], valid, (3, 4))
    assert not places.valid[0, 0]
    for token in places.valid[0].nonzero()[:, 0].tolist():
        row, column, _ = places.points[0, token].long().tolist()
        assert valid[0, row, column]
        assert abs((row + 0.5) / height * 3 - token // 4 - 0.5) <= 0.5 + 3 / height
        assert abs((column + 0.5) / width * 4 - token % 4 - 0.5) <= 0.5 + 4 / width
