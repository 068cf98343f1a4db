"""Samples a GPU through NVML in the background, and says what limits the run."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pynvml

from spotfit.specs.task_spec import TaskSpec

SAMPLE_SECONDS = 0.5
# Bits of nvmlClocksEventReasons. Being idle, or at the clocks that were asked for, is not throttling.
THROTTLE_REASONS = {0x4: "power", 0x8: "hardware", 0x20: "heat", 0x40: "heat", 0x80: "power"}
WAITING_SHARE = 0.1
BUSY_PERCENT = 80


def _throttling(handle: Any) -> str:
    bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    return ",".join(sorted({reason for bit, reason in THROTTLE_REASONS.items() if bits & bit}))


_READINGS: dict[str, Callable[[Any], Any]] = {
    "gpu_utilization": lambda handle: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
    "gpu_memory_gb": lambda handle: round(pynvml.nvmlDeviceGetMemoryInfo(handle).used / 1e9, 2),
    "gpu_power_w": lambda handle: round(pynvml.nvmlDeviceGetPowerUsage(handle) / 1000),
    "gpu_clock_mhz": lambda handle: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
    "gpu_temperature_c": lambda handle: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    "gpu_throttled": _throttling,
}


class GpuSampler:
    """Reads one GPU's figures twice a second. It goes by UUID, because CUDA and NVML number devices differently."""

    def __init__(self, uuid: str) -> None:
        self.latest: dict[str, Any] = {}
        self.utilizations: list[int] = []
        self.stopped = threading.Event()
        with contextlib.suppress(pynvml.NVMLError):  # a MIG slice has no figures of its own
            pynvml.nvmlInit()
            self.handle = pynvml.nvmlDeviceGetHandleByUUID(uuid if uuid.startswith("GPU-") else f"GPU-{uuid}")
            self._sample()
            threading.Thread(target=self._keep_sampling, daemon=True).start()

    def _keep_sampling(self) -> None:
        while not self.stopped.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        figures = {}
        for name, read in _READINGS.items():
            with contextlib.suppress(pynvml.NVMLError):
                figures[name] = read(self.handle)
        if "gpu_utilization" in figures:
            self.utilizations.append(figures["gpu_utilization"])
        self.latest = figures

    def since_last_step(self) -> dict[str, Any]:
        samples, self.utilizations = self.utilizations, []
        return self.latest | ({"gpu_utilization": round(sum(samples) / len(samples))} if samples else {})


@dataclass
class Bottleneck:
    """Sums the steps' metrics into a verdict."""

    on_gpu: bool
    spec: TaskSpec
    totals: dict[str, float] = field(default_factory=dict)

    def add(self, metrics: dict[str, Any]) -> None:
        seconds = metrics["step_seconds"]
        amounts = {"seconds": seconds, "data": metrics["data_wait"], "storage": metrics["storage_wait"]}
        if "gpu_utilization" in metrics:
            amounts |= {"sampled": seconds, "busy": metrics["gpu_utilization"] * seconds}
        if "heat" in metrics.get("gpu_throttled", "") or "hardware" in metrics.get("gpu_throttled", ""):
            amounts["throttled"] = seconds
        for name, amount in amounts.items():
            self.totals[name] = self.totals.get(name, 0) + amount

    def verdict(self) -> str | None:
        if not (seconds := self.totals.get("seconds")):
            return None
        waiting, storage, throttled = (self.totals.get(name, 0) / seconds for name in ("data", "storage", "throttled"))
        work, lighter = self.spec.loader_work, self.spec.lighter_data_advice
        if waiting > WAITING_SHARE and storage > waiting / 2:
            return (
                f"Bound by storage: {storage:.0%} of the time went to waiting for shards. Keep them in this region, "
                f"or raise data.disk_gb until they all fit. {lighter}"
            ).rstrip()
        if waiting > WAITING_SHARE:
            return (
                f"Bound by the CPU: {waiting:.0%} of the time went to waiting for {work}. Raise data.workers, "
                f"or use more cores. {lighter}"
            ).rstrip()
        if not self.on_gpu:
            return f"Bound by the CPU, which ran the model; data wait was {waiting:.0%}. A GPU would be faster."
        busy = self.totals["busy"] / self.totals["sampled"] if self.totals.get("sampled") else None
        if busy is not None and busy < BUSY_PERCENT:
            return (
                f"Bound by the CPU: data was ready, but the GPU was busy only {busy:.0f}% of the time. "
                "Raise train.batch_size or train.micro_batch, or set train.compile."
            )
        verdict = f"Bound by the GPU, as it should be; data wait was {waiting:.0%}. Only a faster GPU would help."
        if throttled > 0.1:
            verdict += f" It was slowed by heat for {throttled:.0%} of the time; check its cooling."
        return verdict
