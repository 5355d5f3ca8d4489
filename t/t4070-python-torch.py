#!/usr/bin/env python3
"""A loader stands in for torch.utils.data.DataLoader."""

import io
import logging
import warnings

from lib import support, tap
from lib.samplers import Resumable, Seeded, lists
from lib.support import np, same, stloader, test_on_devices

torch = tap.need_for_all(lambda: tap.need("torch"))
ROWS = support.numbered(100, 4)
rows = stloader.open(ROWS)


@test_on_devices("every dtype arrives as PyTorch's, and may be named by it")
def _(device):
    names = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"
    )
    names = [*names.split(), "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"]
    fields = {name: rows.astype(getattr(torch, name)) for name in names}
    full, empty = stloader.Loader(fields, batch_sampler=[[0, 1], []], device=torch.device(device))
    for name in names:
        same(full[name], ROWS[:2].astype(support.numpy_dtype(name)))
        tap.equal((empty[name].shape, empty[name].dtype), ((0, 4), getattr(torch, name)))
        tap.equal((full[name].device.type, empty[name].device.type), (device, device))


@tap.test("tqdm knows the length")
def _():
    screen = io.StringIO()
    batches = list(tap.need("tqdm").tqdm(stloader.Loader(rows, 30), file=screen))
    assert "4/4" in screen.getvalue(), screen.getvalue()
    same(torch.cat(batches), ROWS)


@test_on_devices("torch.compile takes batches, and a loop over the loader")
def _(device):
    def total(loader):
        return sum((x * 2).sum() for x in loader)

    loader = stloader.Loader(rows, 25, device=device)
    # Inductor on the CPU spends most of a minute in the C++ compiler.
    step = torch.compile(
        lambda x: x * 2 + 1, backend="inductor" if device == "cuda" else "aot_eager"
    )
    same(torch.cat([step(x) for x in loader]), ROWS * 2 + 1)
    tap.equal(int(torch.compile(total, backend="eager")(loader)), 2 * ROWS.sum())


@tap.test("DataLoader says what takes the place of PyTorch's own arguments")
def _():
    for options, advice in ({"num_workers": 4}, "threads"), ({"collate_fn": list}, "transform"):
        with support.refused(TypeError, *options, advice):
            stloader.torch.DataLoader(rows, 4, **options)


ORDERS = {
    "a shuffle": lambda ids: (ids, {"shuffle": True, "rank": 1, "world_size": 2}),
    "weights": lambda ids: (ids, {"weights": np.arange(100), "num_samples": 45}),
    "a mixture": lambda ids: (stloader.mix([ids[:9], ids[9:]], [1, 1], 45), {"shuffle": True}),
    "a seeded sampler": lambda ids: (ids, {"sampler": Seeded(45)}),
    "a resumable sampler": lambda ids: (ids, {"sampler": Resumable(45)}),
}


def check_skipping(order):
    accelerate = tap.need("accelerate")

    def make(kind=stloader.torch.DataLoader):
        fields, options = order(rows[:, 0])
        return kind(fields, 10, device="cpu", **options)

    reference, loader = make(stloader.Loader), make()
    assert isinstance(loader, torch.utils.data.DataLoader)
    epochs = [lists(reference) for _ in range(3)]
    tap.equal(lists(accelerate.skip_first_batches(loader, 2)), epochs[0][2:])
    tap.equal(lists(accelerate.skip_first_batches(loader, 1), 2), epochs[1][1:3])
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    tap.equal(lists(accelerate.skip_first_batches(resumed, 3)), epochs[1][3:])
    tap.equal(lists(resumed), epochs[2])


for _name, _order in ORDERS.items():
    tap.run(f"skip_first_batches counts from the epoch's start: {_name}", check_skipping, _order)


def fit(device, epochs, checkpoint=None):
    """Returns the ids of each training batch, and the checkpoint after the sixth step."""
    lightning, seen = tap.need("lightning"), []
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, _index):
            seen.append(batch[1].tolist())
            same(batch[0], ROWS[seen[-1]].astype("f4"))
            return self.layer(batch[0]).square().mean()

        def validation_step(self, batch, _index):
            tap.equal(batch.device.type, device)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-7)

    folder = tap.path(f"{device}-{checkpoint is None}")
    trainer = lightning.Trainer(
        accelerator=device,
        devices=1,
        max_epochs=epochs,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=lightning.pytorch.callbacks.ModelCheckpoint(
            folder, "{step}", every_n_train_steps=2, save_top_k=-1
        ),
    )
    training = stloader.Loader(
        rows.astype("float32"), 25, shuffle=True, with_index=True, device=device
    )
    trainer.fit(Model(), training, stloader.Loader(rows, 50, device=device), ckpt_path=checkpoint)
    return seen, folder / "step=6.ckpt"


@test_on_devices("Lightning's Trainer.fit sees each epoch's order, and resumes in mid-epoch")
def _(device):
    reference = support.loader_on("cpu", stloader.open(np.arange(100)), 25, shuffle=True)
    expected = [ids.tolist() for _ in range(3) for ids in reference]
    seen, checkpoint = fit(device, 3)
    tap.equal(seen, expected)
    tap.equal(fit(device, 3, checkpoint)[0], expected[6:])


tap.done()
