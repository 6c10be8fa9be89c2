import pytest
import torch
from torch import nn

from mtrl import InputError, check_representation
from mtrl.representations import CNN, MLP, Linear


@pytest.mark.parametrize("kind", [Linear, MLP, CNN])
@pytest.mark.parametrize(("dim", "shape"), [(12, (5, 4)), (10, (5, 3, 10))])
def test_dim_is_d_with_or_without_blocks(kind, dim, shape):
    module = kind((4, 6), 3, dim)
    assert module(torch.zeros(5, 4, 6)).shape == shape
    assert check_representation(module, (4, 6), 3) == dim


@pytest.mark.parametrize("blocks", [True, False])
def test_linear_is_an_orthonormal_b_times_xi(blocks):
    module, observation = Linear((5,), 3, 6, blocks), torch.arange(5.0)
    basis = module.matrix(3)
    torch.testing.assert_close(basis.T @ basis, torch.eye(6).double(), atol=1e-6, rtol=0)
    expected = torch.kron(torch.eye(3), observation[None]) @ basis.float()
    output = module(observation[None])[0]
    torch.testing.assert_close(
        torch.kron(torch.eye(3), output[None]) if blocks else output, expected
    )


class Wrong(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.layer, self.change = nn.Linear(5, 4), change

    def forward(self, x):
        return self.change(self.layer, x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, x: f(x)[:, 0], r"shape \[7\]"),
        (lambda f, x: f(x).T, r"shape \[4, 7\]"),
        (lambda f, x: f(x).view(-1, 2, 2), r"\[7, 3, d\]"),
        (lambda f, x: f(x).squeeze(), r"shape \[4\] for 1 "),
        (lambda f, x: (f(x),), "a tuple"),
        (lambda f, x: f(x).double(), "float32"),
        (lambda f, x: f(x) / 0, "NaN or infinity"),
        (lambda f, x: f(x).detach(), "no gradient"),
        (lambda f, x: nn.functional.dropout(f(x)), "random in eval mode"),
        (lambda f, x: f(x.mul_(2)), "in place"),
        (lambda f, x: f(x - x.mean(0)), "rest of its batch"),
    ],
)
def test_checker_names_the_fault(change, message):
    with pytest.raises(InputError, match=message):
        check_representation(Wrong(change), (5,), 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Linear((5,), 2, 11), "at most D = 10"),
        (lambda: Linear((5,), 2, 5, blocks=True), "multiple of the 2 actions"),
        (lambda: MLP((5,), 2, 4, hidden=[10**7, 10**7]), "GiB"),
        (lambda: MLP((5,), 2, 4, hidden=[0]), "representation.hidden"),
        (lambda: CNN((5,), 2, 4), "needs images"),
    ],
)
def test_bad_sizes_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_the_cnn_takes_gymnasiums_images_as_it_takes_those_with_channels_first():
    images, modules = torch.rand(5, 3, 9, 12), []
    for shape in ((3, 9, 12), (9, 12, 3)):
        torch.manual_seed(0)
        modules.append(CNN(shape, 2, 8, find_channels=True))
    assert torch.allclose(modules[0](images), modules[1](images.permute(0, 2, 3, 1)), atol=1e-6)


def test_a_module_of_the_wrong_width_is_told_the_shape_that_it_gets():
    with pytest.raises(RuntimeError, match=r"observations \[7, 5\]"):
        check_representation(nn.Linear(4, 8), (5,), 3)
