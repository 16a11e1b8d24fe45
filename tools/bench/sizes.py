"""MiniLM in several sizes over one copy of its weights, beside a build of each size alone."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from bench import host
from testkit.agreement import assert_close

TOKENS = (16, 32, 64, 128)
MOST_BYTES, MOST_TIME = 1.05, 1.1


def built_for(path: Path, tokens: int | tuple[int, ...]) -> host.Built:
    return host.build(path, "native", dim={"batch_size": 1, "sequence_length": tokens})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="spent timing each size")
    seconds, ratios = parser.parse_args().seconds, []
    host.print_row("Tokens", "onnxruntime, ms", "Its own build, ms", "In the list, ms", "Ratio")
    print("|--:" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAVEN_CACHE"] = folder
        path = host.locate("minilm.onnx", Path(folder))
        together = built_for(path, TOKENS)
        for tokens, size in zip(TOKENS, together.artifact.sizes, strict=True):
            alone, inputs = built_for(path, tokens), host.seeded_inputs(size)
            sides = (
                host.bind_onnxruntime(path, inputs),
                host.bind_graven(alone.artifact, alone.library, inputs),
                host.bind_graven(size, together.library, inputs, f"run_{tokens}"),
            )
            times = host.least_seconds([each.run for each in sides], seconds, time.thread_time)
            assert_close(sides[2].outputs(), sides[0].outputs())
            ratios.append(times[2] / times[1])
            host.print_row(str(tokens), *(f"{each * 1e3:.2f}" for each in times), f"{ratios[-1]:.2f}")
        all_bytes, own_bytes = (each.library.stat().st_size for each in (together, alone))
    print(
        f"\nThe library takes {all_bytes:,} bytes, {all_bytes / own_bytes:.3f} times that of the last size."
    )
    if all_bytes > MOST_BYTES * own_bytes or max(ratios) > MOST_TIME:
        sys.exit(f"the goals are {MOST_BYTES} times the bytes and {MOST_TIME} times the time")


if __name__ == "__main__":
    main()
