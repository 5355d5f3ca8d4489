#!/usr/bin/env python3
"""Training loops in which a HostEmbedding is not an nn.Embedding: each warns, or works."""

import contextlib
import warnings

from lib import support, tap, training
from lib.support import refused, warned
from lib.training import COUNT, DIM, HostEmbedding, agree, hosted, plain, some_ids, torch, train


def model_of(embedding):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Sequential(embedding), torch.nn.Linear(DIM, 1))


def sgd_model(**options):
    embedding, optimizer = hosted("cpu", "SGD", {"lr": 0.1}, **options)
    return model_of(embedding), optimizer


def backward(model):
    model(some_ids(0)).sum().backward()


@contextlib.contextmanager
def warned_once(phrase):
    """Unlike support.warned, this lets the warning point into PyTorch, which calls the step."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    tap.equal([phrase in str(each.message) for each in caught], [True])


def train_on_ranks(check, **options):
    def run(_rank):
        model, optimizer = sgd_model(**options)
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        with check():
            for _ in range(3):
                backward(parallel)
                optimizer.step()

    tap.equal(training.run_ranks(2, run), [0, 0])


@tap.test("tables that would drift apart on two ranks are warned of")
def _():
    train_on_ranks(lambda: warned_once("process_group"))


@tap.test('process_group="local" says that they are meant to')
def _():
    train_on_ranks(warned, process_group="local")
    with refused(ValueError, "process_group", "local"):
        HostEmbedding(COUNT, DIM, process_group="global")


@tap.test("a step warns of a gradient that a parent's zero_grad did not discard")
def _():
    for set_to_none, again in (True, True), (False, True), (True, False):
        model, optimizer = sgd_model()
        with warned_once("zero_grad()"):
            for _ in range(2):
                backward(model)
                model.zero_grad(set_to_none)
                if again:
                    backward(model)
                optimizer.step()


@tap.test("other uses of zero_grad are silent")
def _():
    model, optimizer = sgd_model()
    dense = torch.optim.SGD(model.parameters())
    with warned():
        for step in range(4):  # the table accumulates over two of the other optimizer's steps
            backward(model)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            dense.step()
            dense.zero_grad()
            if step % 2:
                optimizer.step()
                model.zero_grad()
        backward(model)
        model.zero_grad()
        optimizer.zero_grad()
        backward(model)
        optimizer.step()


@tap.test("a step warns if eval() mode kept the gradient from the table")
def _():
    model, optimizer = sgd_model()
    model.eval()
    with warned_once("eval()"):
        for _ in range(2):
            loss = model(some_ids(0)).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@tap.test("validation between steps is silent, and so is a frozen table")
def _():
    model, optimizer = sgd_model()
    with warned():
        model.eval()(some_ids(0))
        backward(model.train())
        optimizer.step()
        model[0].requires_grad_(False)
        backward(model.eval())
        optimizer.step()


@tap.test("a step warns of a gradient that autograd.grad left behind")
def _():
    model, optimizer = sgd_model()
    with warned_once("autograd.grad"):
        for _ in range(2):
            loss = model(some_ids(0)).sum()
            torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
            optimizer.step()


@tap.test("autograd.grad of other tensors leaves none, and backward(inputs=) leaves one")
def _():
    model, optimizer = sgd_model()
    with warned():
        rows = model[0](some_ids(0))
        torch.autograd.grad(model[1](rows).sum(), [rows, model[1].weight])
        assert optimizer.embedding.gradient() is None
        model(some_ids(0)).sum().backward(inputs=list(model.parameters()))
        assert optimizer.embedding.gradient() is not None
        optimizer.step()


class TwoAlgorithms(torch.optim.Optimizer):
    """Adagrad with one sum for each row if the gradient is sparse, else one for each element."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        (parameter,) = self.param_groups[0]["params"]
        gradient, state = parameter.grad.to_dense(), self.state[parameter]
        squares = gradient.square().mean(1) if parameter.grad.is_sparse else gradient.square()
        sums = state.setdefault("sums", torch.full_like(squares, 0.5)).add_(squares)
        parameter.sub_(0.1 * gradient / (sums[:, None] if sums.ndim == 1 else sums).sqrt())


@tap.test("an optimizer with another algorithm for sparse gradients is warned of")
def _():
    with warned("sparse_gradients"):
        hosted("cpu", TwoAlgorithms, {})
    with warned():
        for kind in "SGD", "Adagrad", "Adam":
            hosted("cpu", type("Derived", (training.kind_of(kind),), {}), {})


@support.test_on_devices("sparse_gradients chooses the algorithm, which resumes")
def _(device):
    for sparse in True, False:
        with warned():
            first, second = (
                hosted(device, TwoAlgorithms, {"sparse_gradients": sparse}) for _ in range(2)
            )
        theirs = plain(device, TwoAlgorithms, {}, sparse=sparse)
        train(first, device, range(3), some_ids)
        first[1].save(tap.path("two"))
        second[1].load(tap.path("two"))
        train(second, device, range(3, 6), some_ids)
        train(theirs, device, range(6), some_ids)
        agree(second, theirs, 2e-5)


@tap.test("torch.distributed.checkpoint saves and restores the rows and the optimizer's state")
def _():
    checkpoint = tap.need("torch.distributed.checkpoint")
    states = tap.need("torch.distributed.checkpoint.state_dict")
    whole, resumed = (hosted("cpu", "Adam", {"lr": 0.1}) for _ in range(2))
    train(whole, "cpu", range(3), some_ids)
    keys = sorted(states.get_model_state_dict(model_of(whole[0])))
    tap.equal(keys, ["0.0.weight", "1.bias", "1.weight"])

    def state_of(pair):
        parts = states.get_state_dict(model_of(pair[0]), pair[1])
        return dict(zip(["model_state_dict", "optim_state_dict"], parts, strict=True))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        training.loss_of(whole[0], some_ids(3)).backward()
        checkpoint.save(state_of(whole), checkpoint_id=tap.path("dcp"))
        assert whole[0].gradient() is not None
        checkpoint.load(state := state_of(resumed), checkpoint_id=tap.path("dcp"))
    states.set_state_dict(model_of(resumed[0]), resumed[1], **state)
    for pair in whole, resumed:
        train(pair, "cpu", range(3, 6), some_ids)
    agree(resumed, whole, 0)


tap.done()
