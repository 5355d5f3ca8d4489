"""Other loaders, run as their own packages. Each case times one of them beside stloader."""

from ..results import Case
from . import formats, speedtorch, threads

CASES = [
    Case("peer-torchdata", 60, threads.torchdata),
    Case("peer-spdl", 60, threads.spdl),
    Case("peer-litdata", 80, formats.litdata),
    Case("peer-mosaic", 80, formats.mosaic),
    Case("peer-webdataset", 80, formats.webdataset),
    Case("peer-speedtorch", 40, speedtorch.run),
]
