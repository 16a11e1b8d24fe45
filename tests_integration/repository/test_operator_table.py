from operator_table import PAGE, updated


def test_the_manual_lists_the_operators_that_the_importers_have():
    text = PAGE.read_text("utf-8")
    assert text == updated(text), "run: python tools/operator_table.py"
