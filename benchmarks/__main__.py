"""Run every benchmark, or those named, each in a process of its own so that none warms another."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from benchmarks.support import data_folder


def topics() -> list[str]:
    """The modules here that run as programs. The others are baselines and helpers."""
    modules = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [module.stem for module in modules if '__name__ == "__main__"' in module.read_text("utf-8")]


def main(chosen: list[str]) -> str | None:
    if unknown := sorted(set(chosen) - set(topics())):
        return f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(topics())}"
    data = "real and simulated data" if data_folder() else "simulated data only (TSINDEX_DATA is not set)"
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {data}", flush=True)
    failed = []
    for topic in chosen or topics():
        print(f"\n## {topic}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"]).returncode:
            failed.append(topic)
    return f"failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
