"""Runs inside torchrun: trains a small model with each trainer, and writes down what happened.

usage: trainers.py FOLDER DEVICE first|resumed

The first run trains to the end, and again until it is told to stop. Its processes then kill
themselves, and the second run resumes each trainer from what is on the disk.
"""

import json
import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import numpy as np
import torch
import torch.distributed as dist
import transformers

import stloader
import stloader.transformers
from stloader.torch import DataLoader

FOLDER, DEVICE, RUN = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TRAIN_ROWS, EVAL_ROWS, BATCH, EPOCHS = 37, 21, 4, 3
STEPS = -(-TRAIN_ROWS // (BATCH * WORLD))
STOPS = {"mid-epoch": STEPS + 2, "epoch's end": 2 * STEPS}  # in batches

X = np.random.default_rng(0).normal(size=(TRAIN_ROWS, 3)).astype("f4")
COLUMNS = {"x": X, "labels": np.arange(TRAIN_ROWS)}  # a row's label is its id
FIELDS = {name: stloader.open(column) for name, column in COLUMNS.items()}
EVAL_FIELDS = {name: field[:EVAL_ROWS] for name, field in FIELDS.items()}
results = {}


class Stop(Exception):
    """Ends a run with no chance to save anything more."""


class Model(torch.nn.Module):
    def __init__(self, stop_at=None, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.dropout = torch.nn.Linear(3, 1), dropout
        self.seen, self.stop_at = [], stop_at

    def forward(self, x, labels):
        assert x.device.type == DEVICE
        if self.training:
            if len(self.seen) == self.stop_at:
                raise Stop
            self.seen.append(labels.tolist())
        logits = self.layer(torch.nn.functional.dropout(x, self.dropout, self.training))[:, 0]
        return {"loss": (logits - labels / TRAIN_ROWS).square().mean(), "logits": logits}

    def outcome(self):
        return {"seen": self.seen, "weights": self.layer.weight.tolist()}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)


class Epochs:
    """A batch_sampler whose order depends on set_epoch."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return len(range(0, TRAIN_ROWS, BATCH))

    def __iter__(self):
        order = np.random.default_rng(self.epoch).permutation(TRAIN_ROWS)
        return (order[start : start + BATCH] for start in range(0, TRAIN_ROWS, BATCH))


# ---- Hugging Face's Trainer


def hf_arguments(folder, **options):
    return transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        use_cpu=DEVICE == "cpu",
        ddp_backend="gloo" if DEVICE == "cpu" else None,
        ddp_find_unused_parameters=False,
        report_to=[],
        disable_tqdm=True,
        **{"num_train_epochs": EPOCHS, "learning_rate": 0.05, "save_steps": 1} | options,
    )


def train_hf(folder, stop_at, resume, accumulation=1, **loader_options):
    model = Model(stop_at, dropout=0.3)
    arguments = hf_arguments(folder, gradient_accumulation_steps=accumulation, seed=0)
    fields = FIELDS | {"unused": FIELDS["x"]}
    trainer = stloader.transformers.Trainer(
        model, arguments, train_dataset=fields, loader_options=loader_options
    )
    trainer.train(resume_from_checkpoint=resume)
    return model


def evaluate_hf():
    def metrics(prediction):
        return {"ids": prediction.label_ids.tolist()}

    options = {"args": hf_arguments(FOLDER / "eval"), "compute_metrics": metrics}
    rows = [{"x": torch.tensor(X[i]), "labels": i} for i in range(EVAL_ROWS)]
    stock = transformers.Trainer(Model(), eval_dataset=rows, **options)
    ours = stloader.transformers.Trainer(Model(), eval_dataset=EVAL_FIELDS, **options)
    evaluated = ours.evaluate()
    several = ours.evaluate({"a": EVAL_FIELDS, "b": FIELDS, "rows": rows})
    return {
        "ids": [evaluated["eval_ids"], ours.predict(EVAL_FIELDS).label_ids.tolist()],
        "several": [len(several[f"eval_{name}_ids"]) for name in ("a", "b", "rows")],
        "losses": [evaluated["eval_loss"], stock.evaluate()["eval_loss"]],
    }


def misuse_hf():
    """The texts of the errors and warnings, and what a mixture with a field "label" trains on."""
    arguments, told = hf_arguments(FOLDER / "misuse", max_steps=2, save_strategy="no"), []
    for options in (
        {"train_dataset": stloader.Loader(FIELDS, BATCH)},
        {"train_dataset": tuple(FIELDS.values())},
        {"train_dataset": {"y": FIELDS["x"]}},
        {"train_dataset": FIELDS, "loader_options": {"pad": False}},
        {"train_dataset": FIELDS, "data_collator": lambda rows: rows},
    ):
        try:
            stloader.transformers.Trainer(Model(), arguments, **options).train()
        except (stloader.Error, RuntimeWarning) as error:
            told.append(str(error))
    parts = slice(0, 3), slice(3, None)
    sources = [{"x": FIELDS["x"][part], "label": FIELDS["labels"][part]} for part in parts]
    model, mixture = Model(), stloader.mix(sources, [1, 0])
    stloader.transformers.Trainer(model, arguments, train_dataset=mixture).train()
    return told, model.seen


def wrap_in_iterable_dataset():
    class Wrapped(torch.utils.data.IterableDataset):
        def __init__(self, **options):
            self.loader = stloader.Loader(FIELDS, 1, device="cpu", **options)

        def __iter__(self):
            return ({name: x[0] for name, x in batch.items()} for batch in self.loader)

    outcome = []
    for options in {}, {"rank": 0, "world_size": 1}:
        model = Model()
        arguments = hf_arguments(FOLDER / "wrapped", max_steps=4, save_strategy="no")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            transformers.Trainer(model, arguments, train_dataset=Wrapped(**options)).train()
        told = [str(each.message) for each in caught if each.category is RuntimeWarning]
        outcome.append({"warnings": told, "seen": model.seen})
    return outcome


# ---- accelerate


def train_accelerate(folder, stop_at, resume, skips=False):
    accelerator = accelerate.Accelerator(cpu=DEVICE == "cpu")
    model = Model(stop_at)
    loader = DataLoader(FIELDS, BATCH, shuffle=True, device=DEVICE)
    wrapped, optimizer, loader = accelerator.prepare(model, sgd(model), loader)
    step = int((folder / "step").read_text()) if resume else 0
    if resume:
        accelerator.load_state(str(folder))
    while step < EPOCHS * STEPS:
        for batch in accelerator.skip_first_batches(loader, step % STEPS) if skips else loader:
            optimizer.zero_grad()
            accelerator.backward(wrapped(**batch)["loss"])
            optimizer.step()
            step += 1
            if step == stop_at:
                accelerator.save_state(str(folder))
                (folder / "step").write_text(str(step))
    return model


def evaluate_accelerate():
    """What accelerate does with our loader, and with PyTorch's own."""
    outcome = []
    ids = torch.arange(EVAL_ROWS)
    ours = DataLoader(EVAL_FIELDS["labels"], BATCH, device=DEVICE)
    for loader in ours, torch.utils.data.DataLoader(ids, BATCH):
        accelerator = accelerate.Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=2)
        prepared, gathered, syncs = accelerator.prepare(loader), [], []
        skipping = accelerator.skip_first_batches(prepared, 1)
        for batches in prepared, skipping, prepared:
            gathered.append([])
            for batch in batches:
                gathered[-1] += accelerator.gather_for_metrics(batch).tolist()
                with accelerator.accumulate():
                    syncs.append(accelerator.sync_gradients)
        left_open = accelerator.gradient_state.in_dataloader
        outcome.append([gathered, syncs, len(prepared), len(skipping), left_open])
    return outcome


# ---- Lightning and Fabric

PLACEMENT = {"accelerator": DEVICE, "devices": WORLD, "strategy": "ddp"}


class Module(lightning.LightningModule):
    def __init__(self, stop_at=None):
        super().__init__()
        self.model, self.validated = Model(stop_at), []

    def training_step(self, batch, _index):
        if "long" in batch:
            batch = {name: torch.cat([part[name] for part in batch.values()]) for name in FIELDS}
        return self.model(**batch)["loss"]

    def validation_step(self, batch, _index):
        self.validated += batch["labels"].tolist()

    def predict_step(self, batch, _index):
        return batch["labels"].tolist()

    def configure_optimizers(self):
        return sgd(self)


class EstimatingModule(Module):
    """The guide's way round Lightning's `estimated_stepping_batches`."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == EPOCHS * STEPS
        return sgd(self)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["loader"] = self.loader.state_dict()

    def on_load_checkpoint(self, checkpoint):
        self.loader.load_state_dict(checkpoint["loader"])


def lightning_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = "callbacks" in options
    return lightning.Trainer(**PLACEMENT, **quiet, enable_checkpointing=saves, **options)


def shuffled(kind=stloader.Loader, fields=FIELDS):
    return kind(fields, BATCH, shuffle=True, device=DEVICE)


def train_lightning(folder, stop_at, resume, make=shuffled, kind=Module):
    module = kind(stop_at)
    module.loader = make()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "last", every_n_train_steps=1, enable_version_counter=False
    )
    trainer = lightning_trainer(max_epochs=EPOCHS, callbacks=saver, limit_val_batches=0)
    trainer.fit(module, module.loader, ckpt_path=folder / "last.ckpt" if resume else None)
    return module.model


def combined(kind):
    short = {name: field[:12] for name, field in FIELDS.items()}
    loaders = {"long": shuffled(kind), "short": shuffled(kind, short)}
    return lightning.pytorch.utilities.CombinedLoader(loaders, "max_size_cycle")


def sampled(kind):
    return kind(FIELDS, batch_sampler=Epochs(), shard_sampler=True, device=DEVICE)


def evaluate_lightning():
    module, trainer = Module(), lightning_trainer()
    trainer.validate(
        module, DataLoader(EVAL_FIELDS, BATCH, pad=False, device=DEVICE), verbose=False
    )
    predicted = trainer.predict(module, DataLoader(EVAL_FIELDS, BATCH, device=DEVICE))
    return [module.validated, [row for batch in predicted for row in batch]]


def overfit_lightning():
    class WithHook(Module):
        def train_dataloader(self):
            return shuffled(DataLoader)

    outcome = []
    for module, loader in (Module(), shuffled(DataLoader)), (WithHook(), None):
        lightning_trainer(max_epochs=2, overfit_batches=2).fit(module, loader)
        outcome.append(module.model.seen)
    return outcome


def train_fabric(folder, stop_at, resume, make=shuffled):
    fabric = lightning.Fabric(**PLACEMENT)
    fabric.launch()
    model = Model(stop_at)
    wrapped, optimizer = fabric.setup(model, sgd(model))
    loader = fabric.setup_dataloaders(make(DataLoader))
    state = {"model": wrapped, "optimizer": optimizer, "loader": loader, "step": 0}
    if resume:
        fabric.load(folder / "last.ckpt", state)
    while state["step"] < EPOCHS * STEPS:
        for batch in loader:
            optimizer.zero_grad()
            fabric.backward(wrapped(**batch)["loss"])
            optimizer.step()
            state["step"] += 1
            if state["step"] == stop_at:
                fabric.save(folder / "last.ckpt", state)
    return model


def evaluate_fabric():
    fabric = lightning.Fabric(**PLACEMENT)
    fabric.launch()
    loader = fabric.setup_dataloaders(DataLoader(EVAL_FIELDS, BATCH, pad=False, device=DEVICE))
    return [row for batch in loader for row in batch["labels"].tolist()]


# ---- Process groups


def load_in_groups():
    alone = [dist.new_group([rank]) for rank in range(WORLD)][RANK]
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (WORLD, 1), mesh_dim_names=("dp", "tp"))
    groups = {"alone": alone, "world": dist.group.WORLD, "dp": mesh["dp"], "tp": mesh["tp"]}
    return {
        name: stloader.Loader(FIELDS["labels"], BATCH, group=group).peek().tolist()
        for name, group in groups.items()
    }


def leave_sampler_unshared():
    own = torch.utils.data.DistributedSampler(range(TRAIN_ROWS))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for sampler in own, range(TRAIN_ROWS):
            iter(DataLoader(FIELDS, BATCH, sampler=sampler))
    return [str(each.message) for each in caught]


TRAININGS = {
    "Trainer": (train_hf, {}),
    "Trainer with accumulation": (train_hf, {"accumulation": 2}),
    "Trainer with a batch_sampler": (train_hf, {"batch_sampler": Epochs()}),
    "accelerate": (train_accelerate, {}),
    "accelerate with skip_first_batches": (train_accelerate, {"skips": True}),
    "Lightning": (train_lightning, {}),
    "Lightning with a DataLoader": (train_lightning, {"make": lambda: shuffled(DataLoader)}),
    "Lightning with a batch_sampler": (train_lightning, {"make": lambda: sampled(stloader.Loader)}),
    "Lightning with a CombinedLoader": (
        train_lightning,
        {"make": lambda: combined(stloader.Loader)},
    ),
    "Lightning with combined DataLoaders": (
        train_lightning,
        {"make": lambda: combined(DataLoader)},
    ),
    "Lightning with estimated_stepping_batches": (train_lightning, {"kind": EstimatingModule}),
    "Fabric": (train_fabric, {}),
    "Fabric with a batch_sampler": (train_fabric, {"make": sampled}),
}
OTHERS = [
    evaluate_hf,
    misuse_hf,
    wrap_in_iterable_dataset,
    evaluate_accelerate,
    evaluate_lightning,
    overfit_lightning,
    evaluate_fabric,
    load_in_groups,
    leave_sampler_unshared,
]


def run_trainings():
    for name, (train, options) in TRAININGS.items():
        if RUN == "first":
            results[name] = train(FOLDER / name / "unbroken", None, False, **options).outcome()
        for stop, stop_at in STOPS.items():
            folder = FOLDER / name / stop
            if RUN == "resumed":
                results[f"{name}, {stop}"] = train(folder, None, True, **options).outcome()
                continue
            try:
                train(folder, stop_at, False, **options)
            except Stop:
                dist.barrier()


def main():
    logging.disable(logging.WARNING)
    warnings.simplefilter("error", RuntimeWarning)  # none of stloader's may come in correct use
    run_trainings()
    for function in OTHERS if RUN == "first" else ():
        results[function.__name__] = function()
    (FOLDER / f"{RUN}-{RANK}.json").write_text(json.dumps(results))
    dist.barrier()
    if RUN == "first":
        os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


main()
