import math
import pickle

import pytest
import torch
from hypothesis import given, strategies as st

from rlhub.settings import Optimizer
from rlhub_trainers.grpo import Grpo, relative
from rlhub_trainers.losses import Loss, Tokens, normalise
from rlhub_trainers.rows import SUPERVISED, Row
from rlhub_trainers.update import scheduled_rate


def slopes(rows, logprobs, average="token", **options):
    """The loss's derivative by each token's log-probability."""
    normalise(rows, average)
    leaves = [torch.tensor(own, requires_grad=True) for own in logprobs]
    loss = pickle.loads(pickle.dumps(Loss(Grpo(**options).token_loss())))
    loss(Tokens(rows, torch.nn.utils.rnn.pad_sequence(leaves, batch_first=True)))[0].backward()
    return [slope for leaf in leaves for slope in leaf.grad.tolist()]


def row(length, kind="policy", episode=0, **columns):
    return Row([0], [0] * length, kind, 0, episode, columns)


def test_advantages_match_known_values():
    assert relative([1, 0, 1, 1], scaled=True) == pytest.approx([0.499999, -1.499997, 0.499999, 0.499999], abs=1e-6)
    assert relative([1, None, 0], scaled=False) == [0.5, None, -0.5]
    assert relative([1, None], scaled=True) == [0, None]
    assert relative([0.1 + 0.2, 0.3], scaled=True) == [0, 0]


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=9), st.integers(-99, 99))
def test_advantages_sum_to_zero_and_ignore_shifts_and_failures(rewards, shift):
    advantages = relative(rewards, scaled=True)
    assert sum(advantages) == pytest.approx(0, abs=1e-9)
    assert relative([reward + shift for reward in rewards] + [None], scaled=True)[:-1] == pytest.approx(advantages)


def test_clipping_stops_only_the_gradient_that_would_move_further():
    ratios = [0.7, 0.9, 1.25, 1.4]
    logprobs = [[math.log(ratio) - 1 for ratio in ratios]]
    assert slopes([row(4, advantage=4.0, anchor=-1.0)], logprobs, clip_high=0.3) == pytest.approx(
        [-0.7, -0.9, -1.25, 0]
    )
    assert slopes([row(4, advantage=-4.0, anchor=-1.0)], logprobs) == pytest.approx([0, 0.9, 1.25, 1.4])


def test_the_sampler_gap_is_corrected_up_to_a_cap():
    sampled = row(2, advantage=2.0, sampler=[-1 - math.log(1.5), -9.0])
    assert slopes([sampled], [[-1.0, -1.0]]) == pytest.approx([-1.5, -2])
    assert slopes([sampled.edited(context=[7])], [[-1.0, -1.0]]) == pytest.approx([-1, -1])


def test_gspo_uses_one_ratio_for_an_episode_however_it_is_split():
    expected = pytest.approx([-math.exp(0.1)] * 3)
    assert slopes([row(3, advantage=3.0, anchor=-1.0)], [[-0.5, -1.2, -1.0]], ratio="sequence") == expected
    turns = [row(n, advantage=3.0, anchor=-1.0, other_log_ratio=other) for n, other in ((1, -0.2), (2, 0.5))]
    assert slopes(turns, [[-0.5], [-1.2, -1.0]], ratio="sequence") == expected


def test_the_kl_term_pulls_towards_the_reference_without_an_advantage():
    flat = row(1, advantage=0.0, reference=-2.0)
    assert slopes([flat], [[-1.0]], kl=0.5) == pytest.approx([0.5 * (1 - math.exp(-1))])
    assert Loss(Grpo(kl=0.5).token_loss()).applies_to(flat) and not Loss(Grpo().token_loss()).applies_to(flat)


@pytest.mark.parametrize(("average", "expected"), [("token", [-1 / 4] * 4), ("episode", [-1 / 6] * 3 + [-1 / 2])])
def test_each_kind_has_its_own_denominator_and_splitting_changes_nothing(average, expected):
    for lengths in ([3], [1, 2]):
        rows = [*(row(n, advantage=1.0) for n in lengths), row(1, episode=1, advantage=1.0), row(5, SUPERVISED)]
        found = slopes(rows, [[-1.0] * len(each.targets) for each in rows], average)
        assert found == pytest.approx(expected + [-1 / 5] * 5)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.853553, 0.5, 0.146447])],
)
def test_the_rate_warms_up_and_then_follows_its_schedule(schedule, rates):
    optimizer = Optimizer(lr=1, warmup_steps=2, schedule=schedule)
    assert [scheduled_rate(optimizer, step, 6) for step in range(1, 7)] == pytest.approx([0.5, 1, *rates], abs=1e-6)
