"""Installs one of the example plug-ins for real, and runs the command line beside it."""

import json
import os
import subprocess
import sys
from pathlib import Path


def command_line_with(example, folder):
    """A function that runs `graven WORDS --json` in the folder, with the example installed."""
    source, site = Path(__file__).parents[2] / "examples" / example, folder / "site"
    install = ["pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)

    def run(*words):
        command = [sys.executable, "-m", "graven", *words, "--json"]
        return json.loads(
            subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(site)}, cwd=folder)
        )

    return run
