"""Folders of images, tar shards, and an array of small pictures."""

import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
for name in "imagenet/train/cat/1.jpg", "imagenet/val/cat/1.jpg", "photos/1.jpg", "masks/1.png":
    Path(name).parent.mkdir(parents=True)
    Image.fromarray(pixels).save(name)
Path("label").write_text("3")
with tarfile.open("shard-0.tar", "w") as shard:
    shard.add("photos/1.jpg", "1.jpg")
    shard.add("label", "1.cls")
np.save("cifar.npy", np.zeros((4, 3, 32, 32), np.uint8))
