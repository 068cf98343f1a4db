"""The part that runs the tests which are marked `gpu`."""

from benchmarks.first_hour.bench import Bench
from benchmarks.steps.apart import Fault, run_apart
from spotfit.paths import BUNDLE


def run_gpu_tests(bench: Bench) -> bool:
    # Only these files: to collect the others takes the clouds' SDKs, which such a machine lacks.
    files = sorted(path for path in (BUNDLE / "tests").rglob("test_*.py") if "pytest.mark.gpu" in path.read_text())
    options = ["-m", "gpu", "--quiet", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={bench.folder / 'tests'}"]
    printed = run_apart(["-m", "pytest", *options, *files], bench.seconds_left)
    if isinstance(printed, Fault):
        print(f"{printed.log}\npytest: {printed.reason}")
        return False
    print(printed.rstrip())
    if not bench.gpu:
        print("There is no GPU here, so these tests were skipped and have shown nothing.")
    return True
