"""Runs clang-tidy on every core, skipping the files that have passed exactly as they are."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CLANG_TIDY = "clang-tidy-22"
# Outside the checkout, as ccache's is, so that a fresh clone gains from it too.
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "partita/clang-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def portable_bytes(path: Path) -> bytes:
    return path.read_bytes().replace(bytes(ROOT), b"")


@functools.cache
def included_by(path: Path, folders: tuple[Path, ...]) -> list[Path]:
    """Every file of ours that one of its #include lines could mean, whatever #if says."""
    names = [name.decode() for name in INCLUDE.findall(path.read_bytes())]
    candidates = (folder / name for name in names for folder in (path.parent, *folders))
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def fingerprint(source: Path, commands: list[str], toolchain: bytes) -> str:
    flags = " ".join(commands)
    named = map(Path, re.findall(r"(?:-I|-isystem )(\S+)", flags))
    folders = tuple(sorted({ROOT, *(path for path in named if path.is_relative_to(ROOT))}))
    forced = map(Path, re.findall(r"-include (?:-Xclang )?(\S+)", flags))
    settings = (folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT))
    seen = {source, *(path for path in (*forced, *settings) if path.is_file())}
    waiting = list(seen)
    while waiting:
        found = set(included_by(waiting.pop(), folders)) - seen
        seen |= found
        waiting += found
    digest = hashlib.sha256(toolchain + flags.replace(str(ROOT), "").encode())
    for path in sorted(seen):
        digest.update(hashlib.sha256(portable_bytes(path)).digest())
    return digest.hexdigest()


def describe_toolchain() -> bytes:
    """Stands for clang-tidy and the system's headers."""
    version = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, check=True).stdout
    packages = (ROOT / "third_party/debian-packages.txt").read_text().splitlines()
    try:
        query = ["dpkg-query", "-W", *(name for name in packages if name[:1].isalpha())]
        return version + subprocess.run(query, capture_output=True, check=False).stdout
    except FileNotFoundError:
        return version


def compile_commands() -> dict[Path, list[str]]:
    commands: dict[Path, list[str]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix == ".cc" and not source.is_relative_to(BUILD.resolve()):
            commands.setdefault(source, []).append(entry["command"])
    return commands


def run_tidy(source: Path) -> subprocess.CompletedProcess[str]:
    command = [CLANG_TIDY, "-p", str(BUILD), "--quiet", str(source)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    chosen = [path.resolve() for path in parser.parse_args().paths] or [ROOT]
    toolchain = describe_toolchain()
    stamps = {
        source: PASSED / fingerprint(source, commands, toolchain)
        for source, commands in compile_commands().items()
        if any(map(source.is_relative_to, chosen))
    }
    due = [source for source, stamp in stamps.items() if not stamp.exists()]
    # The longest first, so that no core waits at the end.
    due.sort(key=lambda source: source.stat().st_size, reverse=True)
    PASSED.mkdir(parents=True, exist_ok=True)
    failures = 0
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        jobs = {pool.submit(run_tidy, source): source for source in due}
        for job in as_completed(jobs):
            result = job.result()
            if result.returncode == 0:
                stamps[jobs[job]].touch()
            else:
                failures += 1
                print(result.stdout or result.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"clang-tidy: checked {len(due)} of {len(stamps)} files; {failures} have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
