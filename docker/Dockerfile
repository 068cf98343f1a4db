# check=skip=FromPlatformFlagConstDisallowed
# Build from the repository's root: docker build -f docker/Dockerfile --build-arg FLAVOUR=cpu .
# torch's wheels carry the CUDA libraries, so the base needs none. Another base must be Debian 12 or Ubuntu 24.04,
# or newer, as in BASE=nvidia/cuda:13.0.0-base-ubuntu24.04.
ARG BASE=python:3.11-slim-bookworm
FROM --platform=linux/amd64 ${BASE}

# Triton compiles a launcher for each kernel, with gcc and Python's headers.
# Python's image has no bytecode, and the container's user cannot write any, so every process would compile it again.
ARG FLAVOUR=cuda
RUN set -e; packages=ca-certificates; \
    [ "$FLAVOUR" = cpu ] || packages="$packages gcc libc6-dev"; \
    command -v python3 >/dev/null || packages="$packages python3 python3-venv python3-dev"; \
    apt-get update; \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages; \
    rm -rf /var/lib/apt/lists/*; \
    python3 -m compileall -q -x 'site-packages|/tests?/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"

# Layers of like size download side by side, and a broken download repeats only one.
# What changes least comes first: a new lock file leaves NVIDIA's libraries and torch as they are.
COPY docker/install.sh docker/layer.sh /opt/spotfit/docker/
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" environment
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" cublas
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" cudnn
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" solvers
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" triton
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" cuda
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" torch
COPY docker/requirements.lock /opt/spotfit/docker/
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" libraries
COPY patches /opt/spotfit/patches
RUN bash /opt/spotfit/docker/layer.sh "$FLAVOUR" patch

# torch.compile needs COMPILER=g++, and NCCL needs RDMA="libibverbs1 ibverbs-providers" between nodes.
# They are left out otherwise, because every new VM pulls the image again. Here they leave the large layers as they are.
ARG COMPILER=
ARG RDMA=
RUN set -e; if [ -n "$COMPILER$RDMA" ]; then \
      apt-get update; \
      DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $COMPILER $RDMA; \
      rm -rf /var/lib/apt/lists/*; \
    fi

# What `script.requirements` adds. The file is empty unless `invoke build` fills it.
COPY docker/extras.sh docker/extras.txt /opt/spotfit/docker/
RUN PIP_NO_CACHE_DIR=1 bash /opt/spotfit/docker/extras.sh /opt/venv/bin/python /opt/script /opt/spotfit/docker/extras.txt

# TORCH_DISABLE_NATIVE_JIT: a few of torch's ordinary operations would otherwise be compiled on every new VM.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONPATH=/opt/spotfit \
    SPOTFIT_SCRIPT_VENV=/opt/script \
    PYTHONSAFEPATH=1 \
    PYTHONUNBUFFERED=1 \
    TORCH_DISABLE_NATIVE_JIT=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["python", "-m", "train.launch"]

# The code goes last, so that a change to it rebuilds this one small layer. .dockerignore says what it is:
# the trainer, and only the part of `spotfit` that the trainer imports.
COPY . /opt/spotfit
