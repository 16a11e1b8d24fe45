import pytest

from graven_graph import passes
from graven_onnx import import_model, supported_operators
from graven_onnx.registry import find_operator
from graven_onnx.schemas import NEWEST_OPSET, find_schema
from testkit.agreement import assert_close
from testkit.onnx.cases import CASES
from testkit.onnx.models import save, session_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_agrees_with_onnxruntime(case, tmp_path):
    graph = import_model(save(case.model, tmp_path)).graph
    for each in passes.PIPELINE:
        graph = each(graph)
    expected = session_of(case.model).run(None, case.inputs)
    assert_close(graph.evaluate(list(case.inputs.values())), expected, case.tolerance)


def test_a_listed_operator_is_there_in_every_opset_from_7():
    for each in supported_operators():
        for opset in range(7, NEWEST_OPSET + 1) if not each.domain else ():
            schema = find_schema("", each.name, opset)
            assert not schema or schema.has_body or find_operator("", each.name, opset), (each.name, opset)
