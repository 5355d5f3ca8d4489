"""Hugging Face's Trainer on stloader's fields. Importing this imports transformers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from stloader._arguments import require, wrong_type

require("transformers", "stloader.transformers")

import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

from stloader._dataloader import DataLoader  # noqa: E402
from stloader._fields import Fields, holds_arrays  # noqa: E402
from stloader._loader import Loader  # noqa: E402
from stloader._ragged import Ragged  # noqa: E402
from stloader._warn import Warner  # noqa: E402
from stloader.errors import InvalidValueError  # noqa: E402

__all__ = ["Trainer"]

# Loader's arguments that follow from the TrainingArguments, or that the Trainer cannot cope with.
_FIXED_OPTIONS = "batch_size", "rank", "world_size", "group", "pad", "repeat", "with_index"
# Loader's arguments that do not choose the rows, and so hold for evaluation too.
_SHARED_OPTIONS = "transform", "prefetch", "memory", "gpu_memory", "share", "io"

# With several ranks on the CPU, Trainer (as of 5.17) resumes its optimizer onto the device "cpu:0",
# which torch.load refuses. This adds that name, after all of PyTorch's own.
torch.serialization.register_package(
    99, lambda _storage: None, lambda storage, device: storage if device == "cpu:0" else None
)


def _as_dataset(value: Any) -> Any:
    """Wraps fields, since Trainer counts rows with `len()` and takes a dict for many datasets."""
    if isinstance(value, (Loader, DataLoader)):
        raise wrong_type("a dataset", "the fields themselves, such as a dict of Arrays", value)
    if isinstance(value, Mapping) and not any(map(_is_one_array, value.values())):
        is_plain_dict = type(value) is dict
        return {name: _as_dataset(part) for name, part in value.items()} if is_plain_dict else value
    return Fields(value) if holds_arrays(value) else value


def _is_one_array(value: Any) -> bool:
    return holds_arrays(value) and hasattr(value, "dtype")


class _EvenBatches:
    """One rank's ids for evaluation. The last step is filled up to whole batches from row 0.

    Trainer needs whole batches to weigh the last losses as it does with its own loaders.
    """

    def __init__(self, rows: int, batch_size: int, rank: int, world_size: int) -> None:
        self._rows, self._batch_size = rows, batch_size
        self._offset = rank * batch_size
        self._starts = range(0, rows, batch_size * world_size)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Any]:
        for start in self._starts:
            yield (np.arange(self._batch_size) + start + self._offset) % self._rows


class _EpochSetter(transformers.TrainerCallback):
    """Tells the loader its epoch. On a resume, some releases of Trainer fail to."""

    def on_epoch_begin(self, _args: Any, state: Any, _control: Any, **objects: Any) -> None:
        if isinstance(loader := objects.get("train_dataloader"), DataLoader):
            loader.set_epoch(int(state.epoch or 0))


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, which also takes fields wherever it takes a dataset.

    The fields are a dict of Arrays, whose keys are the model's arguments.

    Args:
        loader_options: Further arguments of `stloader.Loader`, such as `{"shuffle": "block"}`.
    """

    def __init__(
        self, *args: Any, loader_options: Mapping[str, Any] | None = None, **keywords: Any
    ) -> None:
        self.loader_options = dict(loader_options or {})
        for name in _FIXED_OPTIONS:
            if name in self.loader_options:
                raise InvalidValueError(f"loader_options may not hold {name}: the Trainer sets it")
        self._warner = Warner()
        super().__init__(*args, **keywords)
        self.add_callback(_EpochSetter)

    def __setattr__(self, name: str, value: Any) -> None:
        is_dataset = name in ("train_dataset", "eval_dataset")
        super().__setattr__(name, _as_dataset(value) if is_dataset else value)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Fields):
            return super().get_train_dataloader()
        args, options = self.args, self.loader_options
        strategy = getattr(args, "train_sampling_strategy", "random")
        if strategy not in ("random", "sequential") or getattr(args, "group_by_length", False):
            raise InvalidValueError(
                "the Trainer's own samplers cannot read fields: put a batch_sampler in "
                "loader_options instead, such as stloader.length_batches"
            )
        defaults = {"seed": args.seed if args.data_seed is None else args.data_seed}
        if "batch_sampler" not in options:
            defaults |= {
                "batch_size": self._train_batch_size,
                "drop_last": args.dataloader_drop_last,
            }
        if "batch_sampler" in options or "sampler" in options:
            defaults["shard_sampler"] = True
        elif "weights" not in options:
            defaults["shuffle"] = strategy == "random"
        return self._make_loader(self.train_dataset, defaults | options)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else _as_dataset(eval_dataset)
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]
        if not isinstance(dataset, Fields):
            return super().get_eval_dataloader(eval_dataset)
        return self._make_eval_loader(dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        dataset = _as_dataset(test_dataset)
        if not isinstance(dataset, Fields):
            return super().get_test_dataloader(test_dataset)
        return self._make_eval_loader(dataset)

    def evaluate(self, eval_dataset: Any = None, *args: Any, **keywords: Any) -> Any:
        return super().evaluate(_as_dataset(eval_dataset), *args, **keywords)

    def _prepare_input(self, data: Any) -> Any:
        """Trainer would rebuild a named tuple as it does a plain one, which fails."""
        if isinstance(data, Ragged):
            return Ragged._make(map(super()._prepare_input, data))
        return super()._prepare_input(data)

    def _data_parallel_rank(self) -> tuple[int, int]:
        """This process's rank and the world size. Ranks that share one model's batch count once."""
        sharing = 1
        for getter in "get_tp_size", "get_cp_size":  # older releases lack them
            sharing *= getattr(self, getter, lambda: 1)()
        return self.args.process_index // sharing, self.args.world_size // sharing

    def _make_eval_loader(self, fields: Fields) -> DataLoader:
        options = {k: v for k, v in self.loader_options.items() if k in _SHARED_OPTIONS}
        rank, world_size = self._data_parallel_rank()
        batch_size, drop_last = self.args.eval_batch_size, self.args.dataloader_drop_last
        last_rows = len(fields) % (batch_size * world_size)
        if drop_last or world_size == 1 or not last_rows or fields.draws:
            options |= {"batch_size": batch_size, "drop_last": drop_last}
            return self._make_loader(fields, options)
        sampler = _EvenBatches(len(fields), batch_size, rank, world_size)
        options |= {"batch_sampler": sampler, "shard_sampler": False}
        loader = self._make_loader(fields, options)
        loader._loader.unpadded_rows = last_rows
        return loader

    def _make_loader(self, fields: Fields, options: dict[str, Any]) -> DataLoader:
        if "transform" not in options:
            fields = self._model_inputs(fields)
        rank, world_size = self._data_parallel_rank()
        device = self.args.device if self.args.device.type == "cuda" else "cpu"
        options = {"device": device, "rank": rank, "world_size": world_size} | options
        loader = DataLoader(fields, **options)
        # `accelerator.prepare` would do this too, but would keep every evaluation's loader alive.
        loader._is_accelerate_prepared = True
        return loader

    def _model_inputs(self, fields: Fields) -> Fields:
        """The fields that the model takes. "label" becomes "labels", as in the default collator."""
        if not isinstance(fields.fields, Mapping):
            wanted = "a dict whose keys are the model's arguments"
            raise wrong_type("the fields", wanted, fields.fields)
        stackers = (
            transformers.default_data_collator,
            transformers.DefaultDataCollator,
            transformers.DataCollatorWithPadding,
        )
        if self.data_collator not in stackers and type(self.data_collator) not in stackers:
            self._warner.warn(
                "data_collator is not called on batches of fields, which are stacked already: do "
                'its work in loader_options={"transform": function}'
            )
        names = {key: "labels" if key in ("label", "label_ids") else key for key in fields.fields}
        if self.args.remove_unused_columns:
            self._set_signature_columns_if_needed()
            names = {key: name for key, name in names.items() if key in self._signature_columns}
            if not names:
                raise InvalidValueError(
                    f"none of the fields {list(fields.fields)} is an argument of the model's "
                    "forward(): rename them, or set remove_unused_columns=False"
                )
        self._refuse_ragged([key for key in names if getattr(fields.fields[key], "is_ragged", 0)])
        return Fields({name: fields.fields[key] for key, name in names.items()}, fields.draws)

    def _refuse_ragged(self, keys: list[str]) -> None:
        """Hugging Face's models take dense tensors. A model of the user's may take a `Ragged`."""
        if keys and type(self.model).__module__.partition(".")[0] in ("transformers", "peft"):
            raise InvalidValueError(
                f"the fields {keys} are ragged, and no collator pads them: use pad(), with "
                'value=-100 for labels, and give the tokens\' mask() as "attention_mask"'
            )
