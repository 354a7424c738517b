from remit.store.formats import tables


def test_a_markdown_fence_around_a_table_is_no_row():
    found = tables.find_table("```csv\ninput,expected\nHello,Hi\n```\n", lambda row: "input" in row)
    assert found == (["input", "expected"], [(3, ["Hello", "Hi"])])
