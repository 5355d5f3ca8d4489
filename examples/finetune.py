"""Fine-tunes a small transformer with Hugging Face's Trainer, from a tokenised Arrow dataset.

python examples/finetune.py [FOLDER]

FOLDER is from `Dataset.save_to_disk`, and has the columns "input_ids" and "labels". The model
begins with random weights, so that nothing is downloaded. Use `from_pretrained` for a real one.
"""

import argparse
import tempfile

import datasets
import numpy as np
import transformers

import stloader
from stloader.transformers import Trainer

PAD, IGNORED = 0, -100


def make_fields(folder, context):
    """The model's arguments. Each batch is padded on the GPU, to its own longest row."""
    columns = stloader.open_all(folder, keys=["input_ids", "labels"])
    tokens = columns["input_ids"][:, :context].astype("int64").pad(value=PAD, multiple=8)
    labels = columns["labels"][:, :context].astype("int64").pad(value=IGNORED, multiple=8)
    return {"input_ids": tokens, "attention_mask": tokens.mask(), "labels": labels}


def make_model(vocabulary, context):
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        max_position_embeddings=context,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        pad_token_id=PAD,
    )
    return transformers.LlamaForCausalLM(config)


def write_dataset(folder, rows):
    """Each token is the last plus 1 or 2, so the best possible loss is log 2 = 0.693. The first
    third of a row is its prompt, which is not learnt."""
    generator = np.random.default_rng(0)
    tokens = [
        ((generator.integers(63) + generator.integers(1, 3, length).cumsum()) % 63 + 1).tolist()
        for length in generator.integers(6, 48, rows)
    ]
    labels = [[IGNORED] * (len(row) // 3) + row[len(row) // 3 :] for row in tokens]
    datasets.Dataset.from_dict({"input_ids": tokens, "labels": labels}).save_to_disk(folder)


def train(folder, vocabulary, context, steps):
    with tempfile.TemporaryDirectory() as output:
        arguments = transformers.TrainingArguments(
            output,
            per_device_train_batch_size=16,
            learning_rate=1e-2,
            max_steps=steps,
            logging_steps=20,
            save_strategy="no",
            disable_tqdm=True,
        )
        fields = make_fields(folder, context)
        trainer = Trainer(make_model(vocabulary, context), arguments, train_dataset=fields)
        trainer.train()
        loss = trainer.evaluate({name: field[:256] for name, field in fields.items()})["eval_loss"]
    print(f"loss {loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="by default, a made-up dataset")
    parser.add_argument("--vocabulary", type=int, default=50304, help="of the given dataset")
    parser.add_argument("--context", type=int, default=512, help="longer rows are cut")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    if args.folder:
        train(args.folder, args.vocabulary, args.context, args.steps)
    else:
        with tempfile.TemporaryDirectory() as made_up:
            write_dataset(made_up, 2000)
            train(made_up, 64, args.context, args.steps)
