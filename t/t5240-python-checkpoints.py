#!/usr/bin/env python3
"""Saving and resuming a HostEmbedding with its HostOptimizer."""

import copy
import errno
import logging
import os
import pickle
import resource
import signal
import stat
import warnings
from pathlib import Path
from unittest import mock

from lib import support, tap, training
from lib.support import np, refused
from lib.training import (
    COUNT,
    DIM,
    HostEmbedding,
    HostOptimizer,
    agree,
    all_ids,
    hosted,
    plain,
    some_ids,
    torch,
    train,
)


def fresh(device, name, **options):
    """With other weights and default settings, so that all must come from what is loaded."""
    embedding = HostEmbedding(COUNT, DIM, device=device, **options)
    return embedding, HostOptimizer(embedding, training.kind_of(name))


def load_states(pair, states):
    for part, state in zip(pair, states, strict=True):
        part.load_state_dict(state)


@support.test_on_devices("every optimizer resumes exactly, from state dicts and from a folder")
def _(device):
    file, folder = tap.path("states.pt"), tap.path("run") / "checkpoint"
    for name, arguments in training.OPTIMIZERS:
        for stop in 0, 3:
            whole = hosted(device, name, arguments)
            train(whole, device, range(stop), some_ids)
            states = [part.state_dict() for part in whole]
            whole[1].save(folder)
            tap.equal(len(list(folder.iterdir())), 2 + len(whole[1].tables))
            train(whole, device, range(stop, 6), some_ids)
            torch.save(states, file)  # late, when rows that it aliased would have changed

            from_file, from_folder = fresh(device, name), fresh(device, name)
            load_states(from_file, torch.load(file, map_location=device, weights_only=True))
            train(from_folder, device, [9], all_ids)
            from_folder[1].load(folder)
            for pair in from_file, from_folder:
                train(pair, device, range(stop, 6), some_ids)
                agree(pair, whole, 0, (name, arguments, stop))


@support.test_on_devices("states pass to and from nn.Embedding, and loading does not alias them")
def _(device):
    for first, second in (hosted, plain), (plain, hosted):
        source, target = (make(device, "Adam", {"lr": 0.1}) for make in (first, second))
        train(source, device, range(3), all_ids)
        load_states(target, [part.state_dict() for part in source])
        for pair in target, source:
            train(pair, device, range(3), all_ids)
        agree(target, source, 2e-5)


@support.test_on_devices("bfloat16 rows resume exactly, and may stay out of the state dict")
def _(device):
    whole, resumed = (fresh(device, "Adam", dtype="bfloat16", persistent=False) for _ in range(2))
    train(whole, device, range(3), some_ids)
    whole[1].save(tap.path("half"))
    tap.equal(dict(whole[0].state_dict()), {})
    resumed[0].load_state_dict({})
    resumed[1].load(tap.path("half"))
    for pair in whole, resumed:
        train(pair, device, range(3), some_ids)
    agree(resumed, whole, 0)
    assert torch.equal(*(pair[0].table.gather(range(COUNT)) for pair in (whole, resumed)))


@tap.test("a save that fails leaves the earlier checkpoint whole, and no other file")
def _():
    folder, pair, resumed = tap.path("full"), fresh("cpu", "Adam"), fresh("cpu", "Adam")
    train(pair, "cpu", range(2), some_ids)
    pair[1].save(folder)
    files, expected = sorted(folder.iterdir()), training.everything(pair)
    train(pair, "cpu", range(2), some_ids)
    pair[1].param_groups[0]["note"] = "x" * 100_000  # the tables fit, and the index does not
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in 4100, 50_000:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            with refused(OSError, "too large"):
                pair[1].save(folder)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        tap.equal(sorted(folder.iterdir()), files)
    resumed[1].load(folder)
    torch.testing.assert_close(training.everything(resumed), expected, rtol=0, atol=0)


def saved_and_changed(folder):
    pair = fresh("cpu", "Adam")
    train(pair, "cpu", range(2), some_ids)
    pair[1].save(folder)
    train(pair, "cpu", range(2), some_ids)
    return pair


def assert_holds(folder, pair):
    resumed = fresh("cpu", "Adam")
    resumed[1].load(folder)
    agree(resumed, pair, 0)
    return resumed[1].param_groups[0]


@tap.test("NumPy's scalars are saved as numbers, and what would not load is refused")
def _():
    folder = tap.path("settings")
    pair = _, optimizer = saved_and_changed(folder)
    optimizer.param_groups[0].update(lr=np.cos(0.5), betas=(np.float32(0.5), np.array(0.25)))
    optimizer.save(folder)
    optimizer.param_groups[0]["note"] = Path("runs")
    with refused(ValueError, "weights_only"):
        optimizer.save(folder)
    group = assert_holds(folder, pair)
    tap.equal((group["lr"], group["betas"]), (np.cos(0.5), (0.5, 0.25)))


@tap.test("an exception just after the index is replaced leaves the new checkpoint whole")
def _():
    folder, replace = tap.path("signalled"), Path.replace
    pair = saved_and_changed(folder)

    def replace_and_raise(draft, index):
        replace(draft, index)
        raise ArithmeticError("from a signal's handler")

    with mock.patch.object(Path, "replace", replace_and_raise), tap.raises(ArithmeticError):
        pair[1].save(folder)
    assert_holds(folder, pair)


@tap.test("a folder that cannot be flushed is no obstacle")
def _():
    folder = tap.path("unflushed")
    pair = saved_and_changed(folder)
    count = len(list(folder.iterdir()))

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    with mock.patch.object(os, "fsync", fsync):
        pair[1].save(folder)
    tap.equal(len(list(folder.iterdir())), count)
    assert_holds(folder, pair)


@tap.test("a state that does not fit is refused, and changes nothing")
def _():
    pair = embedding, optimizer = fresh("cpu", "Adam")
    longer = HostEmbedding(COUNT + 1, DIM, device="cpu")
    others = (longer, HostOptimizer(longer, torch.optim.Adam)), fresh("cpu", "Adagrad")
    for each in pair, *others:
        train(each, "cpu", range(2), some_ids)
    before = training.everything(pair)
    for (_, other), words in zip(others, [("(41, 6)", "(40, 6)"), ("sum", "exp_avg")], strict=True):
        other.save(tap.path("other"))
        with refused(ValueError, *words):
            optimizer.load(tap.path("other"))
        with refused(ValueError, *words):
            optimizer.load_state_dict(other.state_dict())
    with refused(FileNotFoundError, "absent"):
        try:
            optimizer.load(tap.path("absent"))
        except OSError as error:  # the name must also reach another process
            raise pickle.loads(pickle.dumps(error)) from None
    (tap.path("other") / "index.pt").write_text("other")
    with refused(ValueError, "index.pt"):
        optimizer.load(tap.path("other"))
    for state, word in (longer.state_dict(), "(41, 6)"), ({}, "Missing"), ({"x": 1}, "Unexpected"):
        with tap.raises(RuntimeError, word):
            embedding.load_state_dict(state)
    for copier, part in (pickle.dumps, embedding), (copy.deepcopy, optimizer):
        with refused(TypeError, "state_dict"):
            copier(part)
    torch.testing.assert_close(training.everything(pair), before, rtol=0, atol=0)


@support.test_on_devices("Lightning trains, schedules and resumes it")
def _(device):
    lightning = tap.need("lightning")
    logging.disable(logging.INFO)

    class Model(lightning.LightningModule):
        def __init__(self, make):
            super().__init__()
            self.embedding, self.optimizer = make(device, "NAdam", {"lr": 0.1})

        def training_step(self, ids):
            return training.loss_of(self.embedding, ids)

        def configure_optimizers(self):
            return [self.optimizer], [torch.optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)]

    def fit(make, epochs, resume=None):
        model = Model(make)
        quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trainer = lightning.Trainer(
                accelerator=device,
                devices=1,
                max_epochs=epochs,
                accumulate_grad_batches=2,
                **dict.fromkeys(quiet, False),
            )
            batches = torch.utils.data.DataLoader([all_ids(n) for n in range(4)], batch_size=None)
            trainer.fit(model, batches, ckpt_path=resume)
            trainer.save_checkpoint(tap.path("lightning.ckpt"))
        return model.embedding, model.optimizer

    fit(hosted, 1)
    agree(fit(hosted, 3, tap.path("lightning.ckpt")), fit(plain, 3), 2e-5)


@tap.test("another optimizer's state is refused, and so is silence about a missing optimizer")
def _():
    embedding = HostEmbedding(COUNT, DIM, device="cpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(40):
            embedding([1]).sum().backward()
    tap.equal(["HostOptimizer" in str(each.message) for each in caught], [True])
    adam = HostOptimizer(embedding, torch.optim.Adam)
    adam.step()
    with refused(ValueError, "exp_avg", "SGD"):
        HostOptimizer(embedding, torch.optim.SGD, lr=0.1).load_state_dict(adam.state_dict())


tap.done()
