"""Pipes random requests through a compiled folder, and reports its speed and its memory."""

import argparse
import json
import random
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

REPORTS = 10


def resident_kib(process: int) -> int:
    """Of the process and all below it."""
    folder = Path(f"/proc/{process}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    children = " ".join(path.read_text() for path in folder.glob("task/*/children")).split()
    return int(status["VmRSS"].split()[0]) + sum(resident_kib(int(child)) for child in children)


def send_requests(pipe: IO[str], arguments: argparse.Namespace) -> None:
    draw = random.Random(0)
    for number in range(arguments.requests):
        prompt = draw.choices(range(100), k=draw.randint(1, arguments.prompt))
        count = draw.randint(1, arguments.new)
        request = {"id": number, "prompt_ids": prompt, "max_new_tokens": count}
        print(json.dumps(request | ({"top_p": 0.9} if number % 2 else {})), file=pipe)
    pipe.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="compiled with --generate")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--prompt", type=int, default=64, help="the longest prompt")
    parser.add_argument("--new", type=int, default=32, help="the most new tokens")
    arguments = parser.parse_args()

    command = [str(arguments.folder.resolve() / "program"), "generate", "--requests", "-"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert server.stdin and server.stdout
    threading.Thread(target=send_requests, args=(server.stdin, arguments), daemon=True).start()
    tokens, start = 0, time.monotonic()
    for answered in range(1, arguments.requests + 1):
        line = server.stdout.readline()
        if '"output_ids"' not in line:
            server.terminate()
            sys.exit(f"answer {answered} is {line or 'missing'}")
        tokens += len(json.loads(line)["output_ids"])
        if answered * REPORTS % arguments.requests < REPORTS:
            rate = round(tokens / (time.monotonic() - start))
            memory = resident_kib(server.pid)
            print(json.dumps({"answered": answered, "tokens_per_s": rate, "resident_kib": memory}))
    server.communicate()
    sys.exit(server.returncode)


if __name__ == "__main__":
    main()
