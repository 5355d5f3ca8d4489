#!/usr/bin/env python3
"""Hugging Face's Trainer on rows of any length, against its own collator and DataLoader."""

import os
import runpy

from lib import ragged, support, tap
from lib.support import np, refused, stloader

os.environ["HF_HUB_OFFLINE"] = "1"
torch, transformers, datasets, tokenizers, _ = (
    tap.need_for_all(lambda name=name: tap.need(name))
    for name in ("torch", "transformers", "datasets", "tokenizers", "accelerate")
)
torch.set_num_threads(1)
datasets.disable_progress_bars()

EXAMPLE = runpy.run_path(str(tap.ROOT / "examples" / "finetune.py"))
FOLDER, ROWS, CONTEXT = str(tap.path("dataset")), 50, 32
EXAMPLE["write_dataset"](FOLDER, ROWS)
FIELDS = EXAMPLE["make_fields"](FOLDER, CONTEXT)


def arguments_for(device):
    return transformers.TrainingArguments(
        str(tap.path("output")),
        use_cpu=device == "cpu",
        per_device_train_batch_size=8,
        num_train_epochs=2,
        learning_rate=1e-2,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )


def losses_of(trainer, held_out):
    """The loss of each step, and last that of an evaluation."""
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return [*losses, trainer.evaluate(held_out)["eval_loss"]]


class Replay:
    """A batch_sampler that gives these epochs, one on each pass."""

    def __init__(self, epochs):
        self.epochs, self.count = iter(epochs), len(epochs[0])

    def __len__(self):
        return self.count

    def __iter__(self):
        yield from next(self.epochs)


def library_losses(device, epochs):
    """Trains with `datasets`, a tokenizer's padding and PyTorch's DataLoader, in a given order."""
    vocabulary = tokenizers.models.WordLevel({str(n): n for n in range(64)}, unk_token="1")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary), pad_token="0"
    )
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=8)
    dataset = datasets.load_from_disk(FOLDER).map(
        lambda row: {name: tokens[:CONTEXT] for name, tokens in row.items()}, keep_in_memory=True
    )
    trainer = transformers.Trainer(
        EXAMPLE["make_model"](64, CONTEXT), arguments_for(device), collator, dataset
    )
    trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(
        torch.utils.data.DataLoader(dataset, batch_sampler=Replay(epochs), collate_fn=collator)
    )
    return losses_of(trainer, dataset)


def check_losses(device, epochs, **loader_options):
    model = EXAMPLE["make_model"](64, CONTEXT)
    trainer = stloader.transformers.Trainer(
        model, arguments_for(device), train_dataset=FIELDS, loader_options=loader_options
    )
    ours, theirs = losses_of(trainer, FIELDS), library_losses(device, epochs)
    tap.equal(model.device.type, device)
    tap.equal(len(ours), 2 * len(epochs[0]) + 1)
    # A GPU adds up gradients in no fixed order.
    np.testing.assert_allclose(ours, theirs, rtol=0 if device == "cpu" else 1e-3)


@support.test_on_devices("the example's losses are those of the library's own collator")
def _(device):
    numbers = support.loader_on("cpu", stloader.open(np.arange(ROWS)), 8, shuffle=True, seed=42)
    check_losses(device, [[ids.tolist() for ids in numbers] for _ in range(2)])


@support.test_on_devices("so are those with length_batches, which follows the Trainer's epoch")
def _(device):
    sampler = stloader.length_batches(FIELDS["input_ids"], 256, multiple=8)
    epochs = [[ids.tolist() for ids in sampler.batches_of(epoch)] for epoch in range(2)]
    check_losses(device, epochs, batch_sampler=sampler)


@support.test_on_devices("a model of the user's gets a Ragged, and Hugging Face's are refused one")
def _(device):
    values, offsets, rows = ragged.some_rows(16, 9)
    fields, seen = {"input_ids": stloader.ragged(values, offsets)}, []

    class Model(torch.nn.Linear):
        def forward(self, input_ids):
            seen.append(input_ids)
            return {"loss": self.weight.sum()}

    stloader.transformers.Trainer(
        Model(1, 1), arguments_for(device), train_dataset=fields, loader_options={"shuffle": False}
    ).train()
    for batch, start in zip(seen, (0, 8, 0, 8), strict=True):
        ragged.same_batch(batch, ragged.joined(rows[start:][:8], values))
    model = EXAMPLE["make_model"](64, CONTEXT)
    with refused(ValueError, "input_ids", "ragged", "pad()"):
        stloader.transformers.Trainer(model, arguments_for(device), train_dataset=fields).train()


tap.done()
