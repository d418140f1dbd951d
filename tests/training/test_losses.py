import pytest
import torch

from lipnode.node.gan.losses import LOSSES, rebalanced

REAL, FAKE = (
    torch.randn(2, 2, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2
)
P_REAL, P_FAKE = REAL.sigmoid(), FAKE.sigmoid()
CROSS_ENTROPY = -P_REAL.log() - (1 - P_FAKE).log()

FORMULAS = {
    "minimax": (CROSS_ENTROPY, (1 - P_FAKE).log()),
    "non-saturating": (CROSS_ENTROPY, -P_FAKE.log()),
    "heuristic": (CROSS_ENTROPY, -0.5 * P_FAKE.log()),
    "least-squares": ((P_REAL - 1) ** 2 + P_FAKE**2, (P_FAKE - 1) ** 2),
    "hinge": (-(REAL - 1).clamp(max=0) - (-1 - FAKE).clamp(max=0), -FAKE),
    "wgan": (FAKE - REAL, -FAKE),
    "wgan-gp": (FAKE - REAL, -FAKE),
    "dragan": (CROSS_ENTROPY, -P_FAKE.log()),
    "began": (-REAL - -FAKE, -FAKE),
    "relativistic": (-(REAL - FAKE).sigmoid().log(), -(FAKE - REAL).sigmoid().log()),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_its_formula(name):
    loss = LOSSES[name]
    torch.testing.assert_close(
        (loss.discriminator(REAL, FAKE), loss.generator(REAL, FAKE)), FORMULAS[name]
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("wgan-gp", (5 - 1) ** 2), ("dragan", (5 - 1) ** 2), ("relativistic", 25)],
)
def test_penalties_on_a_critic_of_slope_5(name, expected):
    real, fake = torch.randn(2, 3, 10, 2)
    penalty = LOSSES[name].penalty(lambda x: x @ torch.tensor([3.0, 4.0]), real, fake)
    torch.testing.assert_close(penalty, torch.full((3,), float(expected)))


@pytest.mark.parametrize(
    ("name", "expected"),
    # The slope of x²/2 is x. Between 1 and 3 it is uniform; beside reals at 1 ± 0 it is 1; R1 + R2
    # is (1 + 9) / 2.
    [("wgan-gp", 4 / 3), ("dragan", 0), ("relativistic", 5)],
)
def test_where_each_penalty_looks(name, expected):
    torch.manual_seed(0)
    real = torch.ones(1, 20_000, 1)
    penalty = LOSSES[name].penalty(lambda x: x.square().sum(2) / 2, real, 3 * real)
    assert penalty.item() == pytest.approx(expected, abs=0.03)


def test_began_steers_its_balance_by_the_errors():
    real_error, fake_error = torch.full((1, 4), 0.8), torch.full((1, 4), 0.2)
    assert rebalanced(torch.tensor([[0.5]]), -real_error, -fake_error).item() == pytest.approx(
        0.5 + 1e-3 * (0.75 * 0.8 - 0.2)
    )
    assert rebalanced(torch.zeros(1, 1), -fake_error, -real_error).item() == 0
