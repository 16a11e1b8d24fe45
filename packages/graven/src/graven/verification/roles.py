"""What each tensor of a model is, and so how it is compared: a label, quantised, or a plain number."""

from __future__ import annotations

from collections.abc import Sequence

from graven.files.models import Format
from graven.verification.counts import count_names
from graven.verification.differences import Tolerance, float_share
from graven.verification.ties import Choice, Rounding
from graven.verification.wiring import Operator, Wiring
from graven_graph import Model, ops

_MOVES = frozenset(
    """ArrayFeatureExtractor Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity
    MaxPool Reshape Slice SpaceToDepth Split Squeeze Tile TopK Transpose Unsqueeze BROADCAST_TO
    CONCATENATION EMBEDDING_LOOKUP EXPAND_DIMS GATHER GATHER_ND PACK RESHAPE SLICE SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK""".split()  # noqa: SIM905
)
"""Operators whose results are some of their inputs' values."""
_CASTS = ("Cast", "CastLike", "CAST")
_JUMPS = frozenset(
    """Ceil Floor Greater GreaterOrEqual Less LessOrEqual Round Sign CEIL FLOOR GREATER GREATER_EQUAL LESS
    LESS_EQUAL ROUND SIGN Binarizer TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
    MaxPoolingWithArgmax2D NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 NonMaxSuppression
    TFLite_Detection_PostProcess""".split()  # noqa: SIM905
)
"""Operators that, like a cast to integers, can turn a float's last bit into a difference of 1."""
_JOINS = ("Concat", "CONCATENATION", "PACK")
_POSITIONS = {"ArgMax": 0, "ArgMin": 0, "ARG_MAX": 0, "ARG_MIN": 0, "TopK": 1, "TOPK_V2": 1}
"""Operators that choose among the scores in their first input, and the output that has the positions."""
_CLASSIFIERS = {"LinearClassifier": "classlabels_ints", "TreeEnsembleClassifier": "classlabels_int64s"}
_VOTED = "SVMClassifier", 0
"""An output that is a label, though no scores show whether it tied."""
_ROUNDS = ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")
_QUANTISES_INSIDE = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul")
_DETECTS = "TFLite_Detection_PostProcess"
"""Its runtimes leave unused rows unwritten, which operators after it then read."""
_ONE_STEP_OF_A_BYTE = 1 / 127
_ROUNDED_TWICE = 0.76
_APPROXIMATED = {
    **dict.fromkeys(
        ("DIV", "RESIZE_BILINEAR", "LOG_SOFTMAX", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (3, 512)
    ),
    **dict.fromkeys(("SOFTMAX", "SQUARED_DIFFERENCE", "EXP", "LOG", "GELU", "RSQRT"), (1, 512)),
    **dict.fromkeys(("LOGISTIC", "TANH"), (1, 3)),
}
"""How many steps of 8 and of 16 bits the fixed-point methods of TFLite may lie from the real result."""


class Roles:
    """Tensors go by the names that tell them apart. `share` is the user's `--tolerance`."""

    def __init__(self, wiring: Wiring, model: Model, file_format: Format, share: float | None) -> None:
        counts = count_names(model, wiring.outputs)
        self._values = {**model.tensors, **{name: ops.placeholder(name, (), "int32") for name in counts}}
        self._is_onnx, self._share, self._padded = file_format is Format.ONNX, share, model.counted_axes
        self.outputs, self._fed_back = (*wiring.outputs, *counts), wiring.fed_back
        self.writers: dict[str, Operator] = {}
        """Of the tensors that the C can return, in the model's order."""
        self.ties: dict[str, Choice | Rounding] = {}
        self.pinnable: list[str] = []
        """The tensors at which the two sides may part for good reasons, and from which they then drift."""
        self._labels: set[str] = set()
        self._rounded: set[str] = set()
        """Quantised by the model itself, and since then only moved or dequantised."""
        self._steps = {name: 1.0 for name in wiring.quantized if self._is_integer(name)}
        for operator in wiring.operators:
            for position, name in enumerate(operator.outputs):
                if self._is_computed(name):
                    self._classify(name, operator, position)
            self.pinnable += self._floats_before_a_jump(operator)
        self.pinnable = [name for name in dict.fromkeys(self.pinnable) if name not in self._padded]

    def tolerance(self, name: str, *, is_output: bool = True) -> Tolerance:
        """The user's share is for the outputs alone, since errors add up from layer to layer."""
        element, step = str(self._values[name].dtype), self._steps.get(name)
        share = self._share if is_output else None
        if share is None and name in self.writers and self.writers[name].kind in _QUANTISES_INSIDE:
            share = _ONE_STEP_OF_A_BYTE
        # ONNX leaves it open how a product is rounded, and TFLite's runtimes each have one way.
        allowed_steps = 1 if self._is_onnx and name in self._rounded else 0
        return Tolerance(element, name in self._labels, step, allowed_steps, share)

    def is_quantized(self, name: str) -> bool:
        return name in self._steps and self._is_integer(name)

    def steps_from_real(self, name: str) -> float:
        """How far a right result of a TFLite operator may lie from that on real numbers."""
        of_8_bits, of_16_bits = _APPROXIMATED.get(self.writers[name].kind, (_ROUNDED_TWICE, 1.5))
        return of_8_bits if self._values[name].dtype.bits <= 8 else of_16_bits

    def pinnable_before(self, names: Sequence[str]) -> list[str]:
        """Those that are written no later than the last of these, or than a state for the next step."""
        order = {name: position for position, name in enumerate(self.writers)}
        last = max(order.get(name, -1) for name in (*names, *self._fed_back))
        return [name for name in self.pinnable if order[name] <= last]

    def _classify(self, name: str, operator: Operator, position: int) -> None:
        if choice := self._choice(operator, position):
            self.ties[name] = choice
        elif rounding := self._rounding(name, operator, position):
            self.ties[name], self._steps[name] = rounding, 1.0
            self._rounded.add(name)
        elif (step := self._step(operator, position)) is not None:
            self._steps.setdefault(name, step)
            if operator.inputs[0] in self._rounded:
                self._rounded.add(name)
        is_chosen = _POSITIONS.get(operator.kind) == position or (operator.kind, position) == _VOTED
        if choice or is_chosen or self._follows_from_labels(name, operator):
            self._labels.add(name)
        element = self._values[name].dtype
        if element.bits >= 8 or element.is_bool:
            self.writers[name] = operator
            has_fixed_bits = not self._is_onnx and not element.is_float
            if name in self.ties or has_fixed_bits or operator.kind in (*_QUANTISES_INSIDE, _DETECTS):
                self.pinnable.append(name)

    def _floats_before_a_jump(self, operator: Operator) -> list[str]:
        """Pinned, they must agree as floats do, and the operator's result must then be equal."""
        results = [self._values[name] for name in operator.outputs if name in self.writers]
        truncates = operator.kind in _CASTS and any(not value.dtype.is_float for value in results)
        # What is padded cannot be pinned, so the floats that it is selected from are.
        selects = any(name in self._padded for name in operator.outputs)
        if not (results and (truncates or selects or operator.kind in _JUMPS)):
            return []
        computed = (name for name in operator.inputs if name in self.writers)
        return [name for name in computed if str(self._values[name].dtype) in ("float32", "float64")]

    def _choice(self, operator: Operator, position: int) -> Choice | None:
        attributes, classes = operator.attributes, ()
        if _POSITIONS.get(operator.kind) == position:
            scores, axis = operator.inputs[0], attributes.get("axis", 0 if position == 0 else -1)
        elif operator.kind in _CLASSIFIERS and position == 0:
            scores, axis, classes = operator.outputs[-1], -1, attributes.get(_CLASSIFIERS[operator.kind], ())
        else:
            return None
        value, step = self._values.get(scores), self._steps.get(scores)
        if value is None or not (value.dtype.is_float or step):
            return None  # Plain integers are exact, and so is the choice among them.
        share = self._share or (0 if step else float_share(str(value.dtype)))
        return Choice(scores, value.shape, axis, step, share, bool(attributes.get("sorted", 1)), classes)

    def _rounding(self, name: str, operator: Operator, position: int) -> Rounding | None:
        if position or not self._is_integer(name):
            return None
        kind, scale = operator.kind, operator.attributes.get("scale")
        # TFLite fixes how floats are rounded, but not the last bits of floats that the model computes.
        rounds_floats = kind == "QUANTIZE" and operator.inputs[0] in self.writers
        if rounds_floats and self._is_integer(operator.inputs[0]):
            return None
        if not (rounds_floats or kind in _ROUNDS or kind.startswith("QLinear")):
            return None
        return Rounding() if scale is None or scale.size > 1 else Rounding(operator.inputs[0], scale.item())

    def _step(self, operator: Operator, position: int) -> float | None:
        if operator.kind in ("DequantizeLinear", "DEQUANTIZE"):
            scale, source = operator.attributes.get("scale"), operator.inputs[0]
            # The steps of wider integers are finer than float32.
            if scale is None or not self._is_integer(source) or self._values[source].dtype.bits > 16:
                return None
            return float(abs(scale).max())
        is_indices = position > 0 and operator.kind in ("TopK", "TOPK_V2", "MaxPool")
        if operator.kind not in _MOVES or is_indices:
            return None
        steps = {self._steps.get(name) for name in operator.inputs[: None if operator.kind in _JOINS else 1]}
        return steps.pop() if len(steps) == 1 else None

    def _follows_from_labels(self, name: str, operator: Operator) -> bool:
        """An integer that depends on a label is one too, and so is a float that only labels determine."""
        computed = [each for each in operator.inputs if self._is_computed(each)]
        if self._labels.isdisjoint(computed):
            return False
        if not self._values[name].dtype.is_float:
            return name not in self._steps
        return (operator.kind in _MOVES or operator.kind in _CASTS) and self._labels.issuperset(computed)

    def _is_computed(self, name: str) -> bool:
        return name in self._values and not self._values[name].is_constant

    def _is_integer(self, name: str) -> bool:
        return name in self._values and self._values[name].dtype.is_integer
