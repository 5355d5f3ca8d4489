#!/usr/bin/env python3
"""Under torchrun, on the loopback interface: two processes with gloo, and one with NCCL."""

import json
import sys
import textwrap

from lib import support, tap
from lib.support import np, stloader

torch = tap.need_for_all(lambda: tap.need("torch"))


def torchrun(processes, *command, device="cpu", **variables):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={support.free_port()}"]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["PYTHONWARNINGS"] = "error"
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    support.run([*launcher, *command], **environment, **variables)


@tap.test("a loader made before the process group takes its rank from it, and keeps its state")
def _():
    source = """
        import json, sys, numpy, stloader, torch.distributed as dist
        loader = stloader.Loader(stloader.open(numpy.arange(100)), 5, shuffle=True)
        loader.load_state_dict(json.loads(sys.argv[1]))
        dist.init_process_group("gloo")
        with open(f"{sys.argv[0]}.{dist.get_rank()}", "w") as file:
            json.dump([len(loader), [batch.tolist() for batch in loader]], file)
        dist.destroy_process_group()
    """
    tap.path("ranks.py").write_text(textwrap.dedent(source))
    whole = support.loader_on("cpu", stloader.open(np.arange(100)), 10, shuffle=True, seed=7)
    whole.set_epoch(2)
    batches = iter(whole)
    next(batches)
    torchrun(2, tap.path("ranks.py"), json.dumps(whole.state_dict()))
    rest = [batch.tolist() for batch in batches]
    for rank in 0, 1:
        expected = [batch[5 * rank : 5 * rank + 5] for batch in rest]
        tap.equal(json.loads(tap.path(f"ranks.py.{rank}").read_text()), [10, expected])


@support.test_on_devices(
    "the example, stopped on two ranks and resumed on one, ends as if unbroken"
)
def _(device):
    example = tap.ROOT / "examples" / "distributed.py"
    folders = tap.path("unbroken"), tap.path(f"resumed-{device}")
    if not folders[0].exists():
        torchrun(2, example, folders[0])
    torchrun(2, example, folders[1], "--stop-after", 25)
    tap.equal(torch.load(folders[1] / "checkpoint.pt")["step"], 25)
    torchrun(1, example, folders[1], device=device)
    unbroken, resumed = (torch.load(folder / "checkpoint.pt") for folder in folders)
    tap.equal((resumed["step"], resumed["loader"]["epoch"]), (60, unbroken["loader"]["epoch"]))
    tap.equal({weights.device.type for weights in resumed["model"].values()}, {device})
    torch.testing.assert_close(
        resumed["model"], unbroken["model"], atol=1e-5, rtol=0, check_device=False
    )


@tap.test("two JAX processes each supply their own part of a sharded batch")
def _():
    tap.need("jax")
    source = """
        import json, os, sys, jax, numpy, stloader
        rank, address = int(os.environ["RANK"]), sys.argv[1]
        jax.config.update("jax_num_cpu_devices", 2)
        local = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
        jax.distributed.initialize(address, 2, rank, **local)
        sharding = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
        ids, options = stloader.open(numpy.arange(22, dtype="i4")), {"rank": rank, "world_size": 2}
        outcome = []
        for given in {}, options, options | {"drop_last": True}:
            try:
                loader = stloader.Loader(ids, 4, framework="jax", device=sharding, **given)
            except ValueError as error:
                outcome.append(str(error))
        for batch in loader:
            outcome.append([[s.index[0].start, s.data.tolist()] for s in batch.addressable_shards])
        with open(f"{sys.argv[0]}.{rank}", "w") as file:
            json.dump(outcome, file)
    """
    tap.path("sharded.py").write_text(textwrap.dedent(source))
    torchrun(2, tap.path("sharded.py"), f"127.0.0.1:{support.free_port()}", JAX_PLATFORMS="cpu")
    for rank in 0, 1:
        no_ranks, uneven, *batches = json.loads(tap.path(f"sharded.py.{rank}").read_text())
        assert "world_size" in no_ranks and "drop_last" in uneven
        starts = 4 * rank, 4 * rank + 2
        tap.equal(batches, [[[s, [n + s, n + s + 1]] for s in starts] for n in (0, 8)])


tap.done()
