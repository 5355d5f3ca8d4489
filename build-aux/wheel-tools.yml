# What `./run wheel` builds with. The C library and Python are the oldest that the wheel supports.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.28
  - gcc_linux-64=13
  - gxx_linux-64=13
  - python=3.10
  # Kernels from CUDA 12 run on the drivers of both CUDA 12 and 13.
  - cuda-nvcc=12.9
  - auditwheel
  - patchelf
  - python-build
  - setuptools>=77
  - wheel
  # Bundled.
  - blosc
  - jansson
  - libdeflate
  - libjpeg-turbo
  - liburing
  - libwebp-base
  - lz4-c
  - zstd
  # Only their headers are used.
  - libcurl
  - zlib
