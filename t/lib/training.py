"""A HostEmbedding beside an nn.Embedding with the same weights, and steps for either."""

import os
import secrets
import traceback
from datetime import timedelta

from lib import support, tap

torch = tap.need_for_all(lambda: tap.need("torch"))
torch.set_num_threads(2)
HostEmbedding, HostOptimizer = (
    support.stloader.torch.HostEmbedding,
    support.stloader.torch.HostOptimizer,
)
COUNT, DIM = 40, 6

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5, "lr_decay": 0.1}),
    ("Adadelta", {}),
    ("Adam", {"lr": 0.05, "amsgrad": True}),
    ("Adam", {"lr": 0.05, "fused": True}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.05}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Rprop", {"lr": 0.03}),
    ("ASGD", {"lr": 0.05, "t0": 2}),
    ("NAdam", {"lr": 0.05}),
    ("RAdam", {"lr": 0.05}),
    ("SparseAdam", {"lr": 0.05}),
]


def kind_of(name):
    return getattr(torch.optim, name) if isinstance(name, str) else name


def weights(dtype=torch.float32):
    return torch.randn(COUNT, DIM, generator=torch.Generator().manual_seed(1), dtype=dtype)


def hosted(device, name, arguments, dtype=torch.float32, **options):
    embedding = HostEmbedding.from_pretrained(weights(dtype), False, device=device, **options)
    return embedding, HostOptimizer(embedding, kind_of(name), **arguments)


def plain(device, name, arguments, dtype=torch.float32, sparse=False, **options):
    embedding = torch.nn.Embedding.from_pretrained(
        weights(dtype).to(device), False, sparse=sparse or name == "SparseAdam", **options
    )
    return embedding, kind_of(name)(embedding.parameters(), **arguments)


def some_ids(step, count=25):
    """With repeats, and never the last rows."""
    return torch.randint(COUNT - 4, (count,), generator=torch.Generator().manual_seed(step))


def all_ids(step):
    return torch.cat([some_ids(step), torch.arange(COUNT)])


def loss_of(embedding, ids):
    rows = embedding(ids)
    targets = torch.arange(rows.numel(), device=rows.device).view(rows.shape).cos()
    return (rows - targets).square().sum() / 8


def train(pair, device, steps, ids_of, scheduler=None):
    embedding, optimizer = pair
    for step in steps:
        optimizer.zero_grad()
        loss_of(embedding, ids_of(step).to(device)).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def everything(pair):
    """The weights and the optimizer's state, by name."""
    embedding, optimizer = pair
    state = {**embedding.state_dict(), **optimizer.state_dict()["state"].get(0, {})}
    return {name: torch.as_tensor(v).cpu() for name, v in state.items() if v is not None}


def agree(got, expected, tolerance, context=""):
    torch.testing.assert_close(
        everything(got),
        everything(expected),
        rtol=tolerance,
        atol=tolerance,
        msg=lambda message: f"{context}: {message}",
    )


def run_ranks(count, function, *args):
    """Runs function(rank, *args) in forked processes that form a gloo group on the loopback
    interface. Call it before this process uses a GPU. Returns each one's exit status."""
    meeting_file, children = tap.path(f"ranks-{secrets.token_hex(4)}"), []
    for rank in range(count):
        if pid := os.fork():
            children.append(pid)
            continue
        try:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            torch.set_num_threads(1)
            torch.distributed.init_process_group(
                "gloo", f"file://{meeting_file}", timedelta(seconds=60), count, rank
            )
            function(rank, *args)
            torch.distributed.barrier()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]
