"""Every mix of target, interface, datatype and `--optimize` builds as C and C++, and computes the model."""

from functools import cache
from itertools import combinations, product

import pytest

from graven_datatype import list_formats, resolve_type
from graven_graph.passes import INTEGER_WEIGHT_TYPES
from graven_toolchain import BuildOptions
from testkit.agreement import assert_agree
from testkit.pitfall_trials import EXHAUSTIVE, TAGS, compiled, network, outputs, reference
from testkit.tflite.references import varied_steps

INTERFACES = ("plain", "packed", "tvmgen")
GOALS = ("speed", "ram", "size")
LANGUAGES = ("c", "c++")
# One for each way of lowering. The first is a quantised model, and the others are options for a float one.
DATATYPES = ("int8", "float32", "weights=int4", "compute=posit16")
EVERY_DATATYPE = (
    *DATATYPES[:2],
    *(f"weights={of}" for of in INTEGER_WEIGHT_TYPES),
    *(
        f"{option}={each.name}"
        for option in ("weights", "compute")
        for each in list_formats()
        if each.is_signed
    ),
)

PAIRWISE = [
    (target, datatype, INTERFACES[(t + d) % 3], GOALS[(t + 2 * d) % 3], LANGUAGES[(t + d) % 2])
    for (t, target), (d, datatype) in product(enumerate(TAGS), enumerate(DATATYPES))
]
MIXES = product(TAGS, EVERY_DATATYPE, INTERFACES, GOALS, LANGUAGES) if EXHAUSTIVE else PAIRWISE


def test_the_usual_run_has_every_pair_of_options():
    def pairs(mixes):
        return {pair for mix in mixes for pair in combinations(mix, 2)}

    assert pairs(PAIRWISE) == pairs(product(TAGS, DATATYPES, INTERFACES, GOALS, LANGUAGES))


@cache
def trial(datatype):
    """A model, its options and inputs, and the outputs to expect with their tolerance."""
    option, _, value = datatype.partition("=")
    model, options = network("float32" if value else datatype), {option: value} if value else {}
    steps, bits = varied_steps(model, 1), resolve_type(value).bits if value else 32
    if bits <= 8:
        # So coarse a format lies far from the runtime's result, but no other option may change its own.
        return model, options, steps, outputs(compiled(model, **options), steps), 1e-4
    return model, options, steps, reference(model, steps), 0.05 if bits == 16 else 1e-4


@pytest.mark.parametrize(("target", "datatype", "interface", "optimize", "language"), list(MIXES))
def test_option_mixes(target, datatype, interface, optimize, language):
    model, options, steps, expected, tolerance = trial(datatype)
    artifact = compiled(model, target, interface=interface, optimize=optimize, **options)
    standard = ("-std=c99" if language == "c" else "-std=c++11", "-pedantic") if target == "portable" else ()
    build = BuildOptions(language=language, flags=("-Wall", "-Wextra", "-Werror", *standard))
    [step] = artifact.harness(build).run(steps)
    assert step.status == 0
    assert_agree([step.outputs], expected, tolerance)
