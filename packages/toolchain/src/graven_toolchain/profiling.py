"""Where the instructions of one call go, and an estimate of what they cost on a Cortex-M4."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from .cycles import PIPELINE_REFILL, instruction_cycles
from .disassembly import Instruction, disassemble
from .elf import read_elf
from .errors import ToolchainError
from .programs import Program
from .tracing import BlockTrace, follow

_CALLER = "main"


@dataclass(frozen=True)
class Cost:
    instructions: int
    estimated_cycles: int | None
    """On a Cortex-M4, whichever core ran the code. None for a target with Helium, which the M4 lacks."""


@dataclass(frozen=True)
class Profile:
    """The cost of every instruction that ran, in order of address. `str` gives the hottest as a table."""

    costs: Mapping[Instruction, Cost]

    @property
    def total(self) -> Cost:
        return _sum(self.costs.values())

    @property
    def functions(self) -> dict[str, Cost]:
        """By function symbol, not counting callees, most instructions first."""
        return self._grouped(self.costs, lambda instruction: instruction.function)

    def mix(self, function: str | None = None) -> dict[str, Cost]:
        """By mnemonic, in the whole call or in one function, most instructions first."""
        chosen = [instruction for instruction in self.costs if function in (None, instruction.function)]
        return self._grouped(chosen, lambda instruction: instruction.mnemonic)

    def listing(self, function: str) -> str:
        """The instructions of `function` that ran, each with its count and its cycles."""
        return "\n".join(
            f"{_figures(cost)}  {instruction.address:08x}  {instruction.mnemonic} {instruction.operands}"
            for instruction, cost in self.costs.items()
            if instruction.function == function
        )

    def __str__(self) -> str:
        lines = [f"{'instructions':>13} {'est. cycles':>13}", f"{_figures(self.total)}  total"]
        for table in (self.functions, self.mix()):
            lines += ["", *(f"{_figures(cost)}  {name}" for name, cost in list(table.items())[:20])]
        return "\n".join(lines)

    def _grouped(self, chosen: Iterable[Instruction], key: Callable[[Instruction], str]) -> dict[str, Cost]:
        groups: dict[str, list[Cost]] = {}
        for instruction in chosen:
            groups.setdefault(key(instruction), []).append(self.costs[instruction])
        totals = {name: _sum(costs) for name, costs in groups.items()}
        return dict(sorted(totals.items(), key=lambda item: -item[1].instructions))


def profile_call(program: Program, function: str, marker: str, run: Callable[[int], None]) -> Profile:
    """Profiles the call of `function`, after which `main` calls `marker`.

    `run` runs the program with its trace going to the file descriptor that it is given.
    """
    elf = read_elf(program.path)
    trace = BlockTrace(elf.symbol(function).address, elf.symbol(marker).address)
    follow(trace.read, run)
    has_helium = program.target.features.has_mve
    counts, cycles = _count(trace, disassemble(program.path, helium=has_helium))
    in_order = sorted(counts, key=lambda instruction: instruction.address)
    return Profile({each: Cost(counts[each], None if has_helium else cycles[each]) for each in in_order})


def _count(
    trace: BlockTrace, code: Mapping[int, Instruction]
) -> tuple[Counter[Instruction], Counter[Instruction]]:
    counts: Counter[Instruction] = Counter()
    cycles: Counter[Instruction] = Counter()
    for (start, following), repeats in trace.transitions.items():
        if start in code and code[start].function == _CALLER:
            continue
        if start not in trace.block_ends:
            raise ToolchainError("this build of QEMU has no disassembler (capstone), which tracing needs")
        address, previous = start, None
        while address < trace.block_ends[start]:
            if address not in code:
                raise ToolchainError(f"the program ran code at {address:#x} that is not in its ELF file")
            instruction = code[address]
            address += instruction.size
            branched = address >= trace.block_ends[start] and following != address
            refill = PIPELINE_REFILL if branched else 0
            counts[instruction] += repeats
            cycles[instruction] += repeats * (instruction_cycles(instruction, previous) + refill)
            previous = instruction
    return counts, cycles


def _sum(costs: Iterable[Cost]) -> Cost:
    costs = list(costs)
    estimates = [cost.estimated_cycles for cost in costs if cost.estimated_cycles is not None]
    return Cost(sum(cost.instructions for cost in costs), sum(estimates) if estimates else None)


def _figures(cost: Cost) -> str:
    cycles = "" if cost.estimated_cycles is None else f"{cost.estimated_cycles:,}"
    return f"{cost.instructions:>13,} {cycles:>13}"
