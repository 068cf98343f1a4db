#!/usr/bin/env bash
# Removes from the image's environment what no run loads, since every new VM pulls it again: slim.sh VENV
set -euo pipefail

python=${1:?usage: slim.sh VENV}/bin/python
cd "$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"

# bitsandbytes has a library for each CUDA, ROCm and oneAPI version, and loads the one for torch's.
cuda=$("$python" -c 'import torch; print((torch.version.cuda or "").replace(".", ""))')
find bitsandbytes -name 'libbitsandbytes_*.so' ! -name '*_cpu.so' ! -name "*_cuda$cuda.so" -delete
[ -z "$cuda" ] || test -f "bitsandbytes/libbitsandbytes_cuda$cuda.so"

rm -rf pandas/tests pyarrow/tests
rm -f nvidia/*/lib/libnvrtc*.alt.so* triton/backends/nvidia/lib/cupti/*.a
if [ -d triton ]; then
  strip --strip-unneeded triton/_C/libtriton.so
  "$python" -c 'import triton'
fi
