"""Turns subgraphs into values, one operator after another, and collects what blocks them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import graven_ir as ir
from graven_graph import Blocker, GraphError, ModelError, Shape, Value, named, ops, require
from graven_graph.bounded import Bounded, padded_of, settled
from graven_graph.frontend import NotKnownError, Remedies, UnsupportedError, long_axes, require_supported
from graven_runtime import DataType
from graven_tflite.call_tree import CallTree
from graven_tflite.complex_tensors import by_parts
from graven_tflite.registry import supported_operators
from graven_tflite.stored_data import stored_constant
from graven_tflite.structure import Declaration, Instruction, Subgraph
from graven_tflite.tensors import Declared, Tensor
from graven_tflite.variables import Resources, Variables

_Values: TypeAlias = Mapping[Declaration, Value | Bounded]

_TENSOR_LIST = (
    "it belongs to a recurrent layer that was converted with an open batch size; fix the batch size before "
    "converting, as with keras.Input(shape, batch_size=1)"
)


@dataclass(frozen=True)
class Call:
    """One use of an operator: all that it may need besides its inputs."""

    instruction: Instruction
    translation: Translation

    @property
    def operator(self) -> str:
        return self.instruction.operator

    @property
    def options(self) -> Mapping[str, Any]:
        """The builtin options under the schema's names, or the numbers among custom ones."""
        return self.instruction.options

    @property
    def custom_options(self) -> bytes:
        return self.instruction.custom_options

    @property
    def outputs(self) -> list[Declared]:
        return [Declared(output) for output in self.instruction.outputs]

    @property
    def output(self) -> Declared:
        require(self.instruction.outputs, "it has no output")
        return self.outputs[0]

    @property
    def follows_litert(self) -> bool:
        """Whether integers are to be rounded as LiteRT's reference kernels do, where TFLM's differ."""
        # TFLM has no kernels for the legacy uint8 models.
        is_legacy = any(each and each.dtype == ir.UINT8 for each in self.instruction.inputs)
        return self.translation.follows_litert or is_legacy

    def assign(self, variable: Tensor, value: Value) -> None:
        """Gives a variable input, such as an LSTM's state, its next value."""
        require(variable.declaration.is_variable, f"tensor {variable.name!r} must be a variable")
        require(variable.declaration in self.translation.variables, f"{variable.name!r} is also an input")
        self.translation.variables.write(variable.declaration, value)

    def read_state(self, part: str, initial: Value) -> Value:
        """A tensor that this use of the operator keeps between runs, and that the file does not declare."""
        variables, key = self.translation.variables, (self.instruction, part)
        if key not in variables:
            variables.declare(key, f"{self.instruction.name}/{part}", initial)
        return variables.read(key)

    def write_state(self, part: str, value: Value) -> None:
        self.translation.variables.write((self.instruction, part), value)


class Translation:
    def __init__(
        self, calls: CallTree, remedies: Remedies, *, follows_litert: bool, is_resized: bool, is_open: bool
    ) -> None:
        """`is_resized`: options changed an input. `is_open`: an input's shape is only a stand-in."""
        self.calls, self.follows_litert = calls, follows_litert
        self.variables = Variables()
        self.resources = Resources(calls.subgraphs)
        self.blockers: dict[Instruction, Blocker] = {}
        self.blocked_instructions: set[Instruction] = set()
        """Those of the blockers, and those that call them."""
        self.called: dict[Subgraph, None] = {}
        self.unrolled_loops: set[Instruction] = set()
        self.blocked_loops: set[Instruction] = set()
        self._remedies, self._is_resized, self._is_open = remedies, is_resized, is_open
        self._operators = supported_operators()
        self._constants: dict[Declaration, Value] = {}
        self._doubtful: set[Declaration] = set()
        """Tensors that follow from a blocked operator. They have only stand-ins for values."""

    def attempt(self, translate: Callable[[], Sequence[Value]]) -> Sequence[Value] | None:
        """The results or, if anything blocks them, None, with no trace left of the attempt."""
        before = self._traces()
        with suppress(GraphError, UnsupportedError):
            results = translate()
            if len(self.blockers) == len(before[0]):
                return results
        self.blockers, self._doubtful, self.variables.assigned = before
        return None

    @contextmanager
    def without_trace(self) -> Iterator[None]:
        """Forgets, afterwards, what the block finds blocked or assigns."""
        before = self._traces()
        try:
            yield
        finally:
            self.blockers, self._doubtful, self.variables.assigned = before

    def _traces(self) -> tuple[dict[Instruction, Blocker], set[Declaration], dict[Hashable, Value]]:
        return dict(self.blockers), set(self._doubtful), dict(self.variables.assigned)

    def call(self, index: int, args: Sequence[Value]) -> list[Value]:
        """The outputs of a subgraph that an operator calls."""
        subgraph = self.calls.subgraphs[index]
        require(
            [arg.dtype for arg in args] == list(map(_element_type, subgraph.inputs)),
            f"subgraph {index} takes other inputs",
        )
        self.called[subgraph] = None
        values = self.run(subgraph, args)
        results = [values[output] for output in subgraph.outputs]
        is_fixed = not any(isinstance(each, Bounded) for each in results)
        require_supported(is_fixed, "the length of a result of its subgraph depends on the data")
        return list(map(padded_of, results))

    def run(self, subgraph: Subgraph, args: Sequence[Value]) -> dict[Declaration, Value | Bounded]:
        """The value of each tensor that the subgraph uses."""
        values: dict[Declaration, Value | Bounded] = dict(zip(subgraph.inputs, args, strict=True))
        for instruction in subgraph.instructions:
            known = len(self.blockers)
            with named(instruction.name):
                results = self._translate(instruction, values)
            if len(self.blockers) > known:
                self.blocked_instructions.add(instruction)
            values.update(zip(instruction.outputs, results, strict=True))
        return values | {output: self._value_of(output, values) for output in subgraph.outputs}

    def _value_of(self, tensor: Declaration, values: _Values) -> Value | Bounded:
        if tensor in values:
            return values[tensor]
        if tensor.is_variable:
            if tensor not in self.variables:
                self.variables.declare(tensor, tensor.name, _cleared(Declared(tensor)))
            return self.variables.read(tensor)
        if tensor not in self._constants:
            if tensor.data is None and not tensor.sparsity and 0 not in tensor.shape:
                raise ModelError(
                    f"it is cyclic or incomplete: tensor {tensor.name!r} is read before anything writes it"
                )
            self._constants[tensor] = stored_constant(tensor)
        return self._constants[tensor]

    def _translate(self, instruction: Instruction, values: _Values) -> Sequence[Value | Bounded]:
        if not self._doubtful.isdisjoint(instruction.inputs):
            self._doubtful.update(instruction.outputs)
        try:
            return self._apply(instruction, values)
        except (GraphError, UnsupportedError) as error:
            if not self._is_consequence(error, instruction):
                place, reason = f'layer "{instruction.name}"', self._remedies.reason(error)
                self.blockers[instruction] = Blocker(instruction.operator, place, reason)
        self._doubtful.update(instruction.outputs)
        return [
            ops.placeholder(each.name, _held_shape(each), _element_type(each)) for each in instruction.outputs
        ]

    def _is_consequence(self, error: Exception, instruction: Instruction) -> bool:
        """Whether the error may only follow from something else that blocks the model."""
        if isinstance(error, NotKnownError):
            return not self._doubtful.isdisjoint(instruction.inputs)
        return self._is_open and isinstance(error, GraphError)

    def _apply(self, instruction: Instruction, values: _Values) -> Sequence[Value | Bounded]:
        kind = "custom" if instruction.is_custom else "builtin"
        if instruction.operator not in self._operators:
            missing = f"this {kind} operator is not supported; docs/extending.md shows how to supply it"
            raise UnsupportedError(_TENSOR_LIST if "TensorList" in instruction.operator else missing)
        for each in (*instruction.inputs, *instruction.outputs):
            if each and each.why_unreadable:
                raise UnsupportedError(f"it uses {each.why_unreadable}")
        inputs = [
            _as_input(each, self._value_of(each, values)) if each else None for each in instruction.inputs
        ]
        operator = self._operators[instruction.operator]

        def apply(own: Instruction, tensors: Sequence[Tensor | None]) -> list[Value | Bounded]:
            return operator.apply(Call(own, self), tensors)

        has_complex = any(each and each.is_complex for each in instruction.inputs)
        takes_complex = "complex64" in (operator.types or ()) or instruction.is_custom or instruction.callees
        results = (
            by_parts(apply, instruction, inputs)
            if has_complex and not takes_complex
            else apply(instruction, inputs)
        )
        require(
            len(results) == len(instruction.outputs),
            f"it has {len(results)} output(s), not {len(instruction.outputs)}",
        )
        for result, declared in zip(results, instruction.outputs, strict=True):
            self._require_as_declared(result, declared)
        return [settled(each) if isinstance(each, Value) else each for each in results]

    def _require_as_declared(self, given: Value | Bounded, declared: Declaration) -> None:
        # Converters write an empty shape where they do not know one, and disagree about axes of 1.
        result = padded_of(given)
        is_open = self._is_resized or declared.open_axes or not declared.shape or result is not given
        fits = is_open or long_axes(result.shape) == long_axes(_held_shape(declared))
        require(
            result.dtype == _element_type(declared) and fits,
            f"it gives {result.type}, but tensor {declared.name!r} is "
            f"{declared.type_name}{list(declared.shape)}",
        )


def _as_input(declared: Declaration, x: Value | Bounded) -> Tensor:
    return Tensor(declared, x.padded, x.extents) if isinstance(x, Bounded) else Tensor(declared, x)


def _element_type(tensor: Declaration) -> DataType:
    """A resource is held as its number, and a complex number as two floats."""
    return tensor.dtype or (ir.FLOAT32 if tensor.is_complex else ir.INT32)


def _held_shape(tensor: Declaration) -> Shape:
    return (*tensor.shape, 2) if tensor.is_complex else tensor.shape


def _cleared(variable: Declared) -> Value:
    return ops.full(variable.shape, variable.zero_point, variable.dtype)
