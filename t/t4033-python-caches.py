#!/usr/bin/env python3
"""`gpu_memory`, `share` and explain() reach the library. t2410 and t2460 test what they do."""

from lib import tap
from lib.driver import driver  # noqa: F401
from lib.support import np, refused, saved, stloader

rows = stloader.open(saved("rows.npy", np.zeros((4096, 128), np.float32)))


def explanation(device, **options):
    framework = "numpy" if device == "cpu" else "dlpack"
    with stloader.Loader(
        rows, 4096, shuffle=True, device=device, framework=framework, **options
    ) as loader:
        for _ in loader:
            pass
        return loader.explain()


@tap.test("gpu_memory=0 keeps no rows on the GPU, unlike the default")
def _():
    assert "copied to the GPU" in explanation("cuda")
    assert "the GPU" not in explanation("cuda", gpu_memory=0)
    assert "many batches ahead" in explanation("cuda", gpu_memory="1MiB")


@tap.test("share=True makes a shared copy, even in a lone process")
def _():
    assert "processes share" in explanation("cpu", share=True)
    assert "processes share" not in explanation("cpu", share=False)


@tap.test("values that mean nothing are refused by name")
def _():
    with refused(ValueError, "gpu_memory"):
        explanation("cpu", gpu_memory=-1)
    with refused(TypeError, "share"):
        explanation("cpu", share="yes")


tap.done()
