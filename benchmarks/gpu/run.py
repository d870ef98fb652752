"""Everything that needs a GPU, the most valuable first. It needs no network and no files but this project's.

    python benchmarks/gpu/run.py [STAGE ...] [--seconds 285] [--out gpu-results.json] [--backend cupy-emulated]

It installs the project in a temporary folder if need be. Results are written as each stage ends, with a hash
of the kernel sources. The command stops when its time is up, and the same command then goes on from there.
With cupy-emulated it is a dry run at small sizes, whose times mean nothing.
"""

import argparse
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STAGES = (
    *("self-test", "headline", "exact", "resnet50-256", "resnet50-1", "memcheck", "map", "map-rate", "tests"),
    *("sweep-256", "mobilenet_v2-256", "bert_base-256", "mobilenet_v2-1", "bert_base-1"),
    *("unfused-resnet50", "unfused-mobilenet_v2", "unfused-bert_base", "sweep-1", "racecheck", "kernels"),
)
COMMAND_SECONDS = 285
KERNEL_SOURCES = (
    "backends/cupy_backend",
    "backends/codegen",
    "tosa_core/ir",
    "tosa_core/lowering",
    "tosa_core/transforms",
)


def sources_hash():
    """A hash of everything that decides the generated kernels."""
    digest = hashlib.sha256()
    for path in (path for folder in KERNEL_SOURCES for path in sorted((ROOT / folder).rglob("*"))):
        digest.update(path.read_bytes() if path.suffix in (".py", ".cuh") else b"")
    return digest.hexdigest()


def environment_for_stages(scratch):
    """Installs the project under `scratch` if need be. Nothing is fetched, so its dependencies must be there."""
    environment = dict(os.environ)
    if not importlib.util.find_spec("platformdirs"):  # which is needed only to find the cache
        environment.setdefault("TOSA_CORE_CACHE", str(Path.home() / ".cache/tosa-core"))
    if not any(importlib.metadata.distributions(name="tosa-core")):
        source, site = scratch / "source", scratch / "site"
        for folder in ("tosa_core", "backends"):  # pip builds in the source's folder, so it gets a copy
            shutil.copytree(ROOT / folder, source / folder)
        for file in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / file, source)
        offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True)
        for name, folder in (("PYTHONPATH", site), ("PATH", site / "bin")):
            environment[name] = os.pathsep.join(filter(None, (str(folder), environment.get(name))))
    return environment


@contextlib.contextmanager
def process_group():
    """Yields a group that is killed when the block ends, or when this process does, even by SIGKILL.

    The group's leader waits for the end of a pipe that only this process holds.
    """
    with subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


def run_stage(name, backend, environment, seconds):
    """Runs a stage in a process of its own, since a fault on a GPU ruins its process, and a kernel may never end."""
    command, start = [sys.executable, Path(__file__).with_name("stages.py"), backend, name], time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        with process_group() as group:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, env=environment, process_group=group
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(seconds)
            outcome = {None: "out of time", 0: "passed"}.get(child.returncode, "FAILED")
        child.wait()
        output.seek(0)
        rows = [json.loads(line) for line in output if line.startswith('{"') and line.endswith("\n")]
    return {"outcome": outcome, "seconds": round(time.monotonic() - start), "rows": rows}


def earlier_results(path, backend):
    """What earlier commands found, unless the kernels have changed since."""
    fresh = {"backend": backend, "sources": sources_hash(), "stages": {}}
    earlier = json.loads(path.read_text()) if path.exists() else {}
    return earlier if {**earlier, "stages": {}} == fresh else fresh


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: those still to do of {' '.join(STAGES)}")
    parser.add_argument("--backend", choices=["cupy", "cupy-emulated"], default="cupy")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    parser.add_argument("--seconds", type=float, default=COMMAND_SECONDS, help="the limit on the whole command")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"no stage {', '.join(unknown)}; there are {', '.join(STAGES)}")
    deadline, results = time.monotonic() + arguments.seconds, earlier_results(arguments.out, arguments.backend)
    done = results["stages"]
    chosen = arguments.stages or [name for name in STAGES if name not in done]
    with tempfile.TemporaryDirectory(prefix="tosa-core-") as scratch:
        environment = environment_for_stages(Path(scratch))
        probe = "import sys, tosa_core; sys.exit(tosa_core.backends()[sys.argv[1]].reason)"
        if subprocess.run([sys.executable, "-P", "-c", probe, arguments.backend], env=environment).returncode:
            return 2
        for at, name in enumerate(chosen):
            stage = run_stage(name, arguments.backend, environment, deadline - time.monotonic())
            print(f"{name}: {stage['outcome']} after {stage['seconds']} s")
            for row in stage["rows"]:
                print("   ", {key: value for key, value in row.items() if key != "kernels"})
            sys.stdout.flush()
            is_cut_short = stage["outcome"] == "out of time"
            is_deferred = is_cut_short and at > 0  # it has not had a whole command's time
            if not is_deferred:
                done[name] = stage
                arguments.out.write_text(json.dumps(results, indent=1))
            if is_cut_short:
                print("Still to do:", *chosen[at + (not is_deferred) :])
                break
    failed = [name for name in arguments.stages or STAGES if name in done and done[name]["outcome"] != "passed"]
    if failed:
        print("Not passed:", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
