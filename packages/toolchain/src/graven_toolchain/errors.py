"""What can go wrong between C sources and their results."""

from graven_runtime import GravenError


class ToolchainError(GravenError):
    """A request to build, run or measure that cannot be met."""


class MissingTool(ToolchainError):
    """A compiler or an emulator is not installed. The message says how to get it."""

    def __init__(self, tool: str, remedy: str) -> None:
        super().__init__(tool, remedy)
        self.tool = tool
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.tool} is not installed; {self.remedy}"


class BuildError(ToolchainError):
    """The compiler or the linker refused."""


class RunError(ToolchainError):
    """A program crashed, ran out of time, or wrote where it must not."""


class StatusError(RunError):
    """The function that was to be measured returned an error code."""

    def __init__(self, entry: str, status: int) -> None:
        super().__init__(entry, status)
        self.entry = entry
        self.status = status

    def __str__(self) -> str:
        return f"{self.entry} returned {self.status}, so there is no complete run to measure"
