"""Gives this process the data-less GPU: `torch.cuda`'s calls, and the other processes of a machine with several."""

import contextlib
import ctypes
import gc
import os
import threading
from functools import partial
from types import SimpleNamespace

import bitsandbytes  # noqa: F401 (imported after `plug_in`, it would look for the real CUDA libraries)
import torch
import torch.distributed as dist

from spotfit.gpus import Gpu
from tests.support.dataless_gpu.dispatch import Dispatch
from tests.support.dataless_gpu.meter import Meter

# Single kernels in the CUDA build, which torch takes apart on a device that has none.
FUSED = ("_fused_rms_norm", "silu_backward", "mish_backward")
# Views that the CPU build lists only for the CPU. Its code for them serves any device.
VIEWS = (torch.ops.aten.view_as_real.default, torch.ops.aten.view_as_complex.default)
ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_kept = []  # a torch library's kernels last only as long as it does


def described(card, count=1):
    """The GPUs, as NVML would describe them."""
    capability = divmod(round(card.capability * 10), 10)
    memory, peers = int(card.memory_gib * 2**30), count - 1 if card.nvlink_gbps else 0
    return [Gpu(card.name, memory, capability, "580", f"GPU-{number}", peers) for number in range(count)]


def plug_in(card, count=1):
    """Makes `cuda` such a card, the first of `count`, and returns its meter. Tensors may take the card's `room`."""
    meter, (gpu, *_) = Meter(), described(card)
    counter("capacity").value = int(card.room)
    _replace_cuda_calls(gpu, count, card.memory_gbps)
    _replace_resizing()
    _kept.append(aten := torch.library.Library("aten", "IMPL"))
    for name in FUSED:
        aten.impl(name, lambda *_: NotImplemented, "CUDA")  # never reached: `Dispatch` answers first
    for view in VIEWS:
        aten.impl(view, partial(view.redispatch, ON_CPU), "CUDA")
    torch.autograd.set_multithreading_enabled(False)
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor` then copies to the device in the open
    _dispatch_in_every_thread(meter, gpu.capability >= (8, 0))
    if count > 1:
        _join_absent_processes(count)
    return meter


def counter(name):
    """The allocator's `capacity`, `live` or `peak` bytes. Its `value` can be set."""
    return ctypes.c_int64.in_dll(ctypes.CDLL(None), f"dataless_{name}")


def forget_memory():
    """Empties the card, as the end of a process would. torch's own C++ objects keep some tensors alive."""
    gc.collect()
    counter("start").value += 1
    counter("live").value = counter("peak").value = 0


def _dispatch_in_every_thread(meter, has_ampere):
    start = threading.Thread._bootstrap_inner

    def started(thread):
        with Dispatch(meter, has_ampere):
            start(thread)

    threading.Thread._bootstrap_inner = started
    Dispatch(meter, has_ampere).__enter__()


class _Queue:
    """A stream or an event, on which nothing is ever pending."""

    def __init__(self, *_, **__):
        self.device = torch.device("cuda", 0)

    def _nothing(self, *_):
        return None

    wait_stream = wait_event = record = wait = synchronize = _nothing

    def query(self):
        return True

    def record_event(self):
        return _Queue()


def _replace_cuda_calls(gpu, count, memory_gbps):
    capacity, live, peak = map(counter, ("capacity", "live", "peak"))
    major, minor = gpu.capability
    properties = SimpleNamespace(name=gpu.name, major=major, minor=minor, total_memory=gpu.memory, uuid="0")
    # transformers multiplies these to the bandwidth, by which it chooses a kernel for experts. In kHz and bits.
    properties.memory_clock_rate, properties.memory_bus_width = memory_gbps * 1000, 4000
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": count,
        "current_device": 0,
        "is_bf16_supported": True,  # a T4 says so too
        "is_current_stream_capturing": False,
        "get_device_name": gpu.name,
        "get_device_capability": gpu.capability,
        "get_device_properties": properties,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "current_stream": _Queue(),
        "stream": contextlib.nullcontext(),
        **dict.fromkeys(("_lazy_init", "set_device", "synchronize", "empty_cache", "manual_seed_all", "set_rng_state")),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), 0),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Stream = torch.cuda.Event = _Queue
    torch.cuda.memory_allocated = torch.cuda.memory_reserved = lambda device=None: live.value
    torch.cuda.max_memory_allocated = lambda device=None: peak.value
    torch.cuda.reset_peak_memory_stats = lambda device=None: setattr(peak, "value", live.value)
    torch.cuda.mem_get_info = lambda device=None: (min(capacity.value, gpu.memory) - live.value, gpu.memory)
    torch.Tensor.pin_memory = lambda tensor: tensor


def _replace_resizing():
    on_host, backend = torch.UntypedStorage.resize_, ctypes.CDLL(None)
    backend.dataless_resize.argtypes, backend.dataless_resize.restype = (
        (ctypes.c_void_p, ctypes.c_size_t),
        ctypes.c_bool,
    )

    def resize(storage, size):
        if storage.device.type != "cuda":
            return on_host(storage, size)
        if not backend.dataless_resize(storage._cdata, size):
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        return storage

    torch.UntypedStorage.resize_ = resize


def _join_absent_processes(count):
    """This process is the first of `count`. Collectives return at once, as though the others had sent nothing new."""
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.testing._internal.distributed.fake_pg import FakeStore

    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    dist.init_process_group("fake", FakeStore(), rank=0, world_size=count)
    dist._verify_params_across_processes = lambda *_: None
    parallel = torch.nn.parallel.DistributedDataParallel
    create = parallel.__init__

    def with_no_exchange(self, *arguments, **options):  # the fake group's futures hold no result
        create(self, *arguments, **options)
        self.register_comm_hook(None, noop_hook)
        self.logger = SimpleNamespace(set_runtime_stats_and_log=lambda: None)  # it times CUDA events

    parallel.__init__ = with_no_exchange
    new_group = dist.new_group
    dist.new_group = lambda *arguments, **options: new_group(*arguments, **options | {"backend": "fake"})
    dist.all_gather_object = lambda heard, own, group=None: heard.__setitem__(slice(None), [own] * len(heard))
