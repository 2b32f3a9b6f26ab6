from itertools import count

import pytest

from conebench.errors import ConebenchError

torch = pytest.importorskip("torch")

from conebench_plugins.enhancers.trainer import _create_optimisers, train_model  # noqa: E402

MODELS = {
    "weights and biases": lambda: torch.nn.Conv2d(3, 4, 3),
    "channels last": lambda: torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last),
    "no bias": lambda: torch.nn.Conv2d(3, 4, 3, bias=False),
    "no matrix": lambda: torch.nn.Conv2d(3, 1, 3),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_training_recovers_the_weights_of_a_teacher_model(build):
    torch.manual_seed(0)
    teacher, student, inputs = build().requires_grad_(False), build(), torch.randn(8, 3, 8, 8)
    train_model(student, ((student(inputs) - teacher(inputs)).square().mean() for _ in count()), 200, 0.03)
    for actual, expected in zip(student.parameters(), teacher.parameters(), strict=True):
        torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_each_step_consumes_one_loss_and_reports_progress():
    model, fractions, numbers = torch.nn.Linear(2, 2), [], count()
    train_model(model, (model(torch.ones(2)).sum() for _ in numbers), 4, 0.01, fractions.append)
    assert (fractions, next(numbers), model.training) == ([0.25, 0.5, 0.75, 1], 4, False)


def test_a_frozen_layer_is_unchanged():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2).requires_grad_(False), torch.nn.Linear(2, 2))
    before = model[0].weight.clone()
    train_model(model, (model(torch.ones(2)).sum() for _ in count()), 4, 0.01)
    assert torch.equal(model[0].weight, before)


@pytest.mark.parametrize("non_finite", [float("nan"), float("inf")])
def test_a_loss_that_is_not_finite_names_its_step(non_finite):
    model = torch.nn.Linear(2, 2)
    with pytest.raises(ConebenchError, match="diverged at step 3 of 5"):
        train_model(
            model, (model(torch.ones(2)).sum() + offset for offset in (0, 0, non_finite, 0, 0)), 5, 0.01
        )


def test_muon_updates_match_pytorch():
    model_under_test, reference_model = (torch.nn.Linear(9, 5, bias=False) for _ in range(2))
    reference_model.load_state_dict(model_under_test.state_dict())
    start, gradients = model_under_test.weight.clone(), torch.randn(3, 5, 9, generator=torch.manual_seed(0))
    reference_optimiser = torch.optim.Muon(
        reference_model.parameters(), 0.01, 0.05, momentum=0.93, adjust_lr_fn="match_rms_adamw"
    )
    for model, optimiser in (
        (model_under_test, _create_optimisers(model_under_test, 0.01)[0]),
        (reference_model, reference_optimiser),
    ):
        for model.weight.grad in gradients:
            optimiser.step()
    assert (model_under_test.weight - reference_model.weight).norm() < 0.05 * (
        model_under_test.weight - start
    ).norm()
