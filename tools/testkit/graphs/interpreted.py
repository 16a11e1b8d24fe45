"""Runs a compiled graph in the loop IR's interpreter, with every allocation bounded on its own.

It needs no C compiler, and nothing above `graven_compiler`.
"""

import numpy as np

import graven_ir as ir
from graven_codegen import EntryPoints, RunBuilder, Status
from graven_compiler import CompileOptions
from graven_compiler.schedule.run_function import write_run
from graven_compiler.schedule.search import choose_program
from graven_datatype import lower_datatypes
from graven_graph import Constant
from graven_graph.passes import PIPELINE
from graven_ir.interpreter import Block, Fault, Interpreter, Pointer
from graven_target import Target

POISONS = (0xFF, 0x7F, 0x80)
"""A NaN as a float, and the greatest and the least as an int8."""


class InterpretedGraph:
    """`assembly` runs inline assembly, as in `Interpreter`."""

    def __init__(self, graph, target="portable", options=None, assembly=None):
        target, options = Target.parse(target), options or CompileOptions()
        for graph_pass in (*PIPELINE, *options.datatypes.passes(graph).values()):
            graph = graph_pass(graph)
        self._graph, self._program = graph, choose_program(graph, "model", target, options)
        self._calls = list(self._program.lifetimes.calls)
        self._blocks = {}

        entry = EntryPoints(name="model", inputs=(), outputs=())
        names = {entry.status_macro(status): int(status) for status in Status}
        names[entry.macro("before_layer")] = lambda number: None
        names[entry.macro("after_layer")] = self._forget_private_scratch

        def address(memory):
            symbol = f"memory{id(memory)}"
            names[symbol] = Pointer(self._block(memory))
            return ir.Symbol(ir.HANDLE, symbol)

        numbers = {call: number for number, call in enumerate(self._calls)}
        run = write_run(RunBuilder(entry), self._program.steps, numbers, address)
        self._leading = []
        if options.threads:
            run = write_run(RunBuilder(entry, run), self._program.steps, numbers, address)
            self._leading = [Pointer(Block("threads", 0))]
        (self._run,) = lower_datatypes([run], target)
        self._interpreter = Interpreter(names, assembly)

    @property
    def kernels(self) -> list[str]:
        return [call.kernel for call in self._calls]

    @property
    def split_kernels(self) -> list[str]:
        """Those of the layers that tasks share."""
        return [call.kernel for call in self._calls if call.split]

    def run(self, steps):
        """The outputs of each step, from the initial state. They must not depend on unwritten memory."""
        results = self._run_with(POISONS[0], steps)
        blocks = [*self._blocks.values(), *self._interpreter.arrays.values()]
        reads = [
            f"byte {block.first_poison_read} of {block.name!r}"
            for block in blocks
            if block.first_poison_read is not None
        ]
        if reads and any(self._run_with(poison, steps) != results for poison in POISONS[1:]):
            raise Fault(
                f"an output depends on memory that was read before it was written: {', '.join(reads)}"
            )
        return [list(map(_array, outputs, self._graph.outputs)) for outputs in results]

    def _run_with(self, poison, steps):
        program = self._program
        self._interpreter.poison = poison
        for state, initial in program.states.items():
            self._fill(state, initial.data)
        results = []
        for inputs in steps:
            for memory, block in self._blocks.items():
                if not isinstance(memory, Constant) and memory not in program.states:
                    block.poison = poison
                    block.forget()
            for allocation, array in zip(program.inputs, inputs, strict=True):
                self._fill(allocation, array).writable = False
            status = self._interpreter.run(self._run, *self._leading, Pointer(Block("workspace", 0)))
            assert status == Status.OK, Status(status).message
            results.append([self._block(output).contents() for output in program.outputs])
        return results

    def _fill(self, allocation, array):
        block = self._block(allocation)
        block.writable = True
        block.write(0, np.asarray(array).tobytes())
        return block

    def _block(self, memory):
        """Each has only the alignment that its kernels asked for."""
        if memory in self._blocks:
            return self._blocks[memory]
        if isinstance(memory, Constant):
            parameter = self._program.parameters[memory]
            data = b"".join(parameter.raw_chunks("little"))
            block = Block.holding(parameter.name, data, max(parameter.alignment, parameter.word.bytes))
        else:
            block = Block(memory.name, memory.bytes, max(memory.alignment, memory.dtype.bytes))
        self._blocks[memory] = block
        return block

    def _forget_private_scratch(self, number):
        for scratch in self._calls[number].private:
            self._block(scratch).forget()


def _array(data, value):
    return np.frombuffer(data, value.dtype.numpy).reshape(value.shape)


def assert_interprets_as_evaluated(graph, steps, target="portable", options=None, assembly=None):
    """Every output of every step equals NumPy's evaluation of the graph. Gives each layer's kernel."""
    interpreted, memory = InterpretedGraph(graph, target, options, assembly), {}
    for inputs, outputs in zip(steps, interpreted.run(steps), strict=True):
        for value, actual, expected in zip(
            graph.outputs, outputs, graph.evaluate(inputs, memory), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, repr(value), strict=True)
    return interpreted.kernels
