from support import put, skill


def test_one_bad_file_of_cases_hides_no_others(scripted, root):
    put(root, skill("a", "A.") | skill("b", "B."))
    put(root, {"skills/a/cases.jsonl": "{oops", "skills/b/cases.jsonl": '{"input": "x", "expected": "y"}'})
    warnings = []
    assert [each.subject.name for each in scripted().tending.cases(warn=warnings.append)] == ["b"]
    assert len(warnings) == 1 and "cases.jsonl:1" in warnings[0]
