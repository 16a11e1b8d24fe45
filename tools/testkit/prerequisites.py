"""What a test needs from its machine. The root conftest.py makes a lack a skip, or in CI a failure."""

import shutil


class MissingPrerequisite(Exception):
    """Something outside the repository is absent. The message says how to get it."""


def require_program(name: str, debian_package: str | None = None) -> str:
    """The path of a program that the test starts itself, rather than through `graven_toolchain`."""
    path = shutil.which(name)
    if path is None:
        raise MissingPrerequisite(f"{name} is not installed; on Debian: apt install {debian_package or name}")
    return path
