import pytest
from support import put


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ("find,reed", 'no tool "reed". Did you mean read?'),
        ("gti/*", 'no tool "gti/*". Did you mean git/*?'),
        ("shel(ls *)", "only shell"),
        ("Read, Grep, Bash(ls:*), fetch, remind, git/git_log, mcp__git, */*, delegate(reader)", None),
        ("all", None),
    ],
)
def test_a_token_names_only_tools_that_there_are(cli, root, tools, problem):
    put(root, {"mcp.json": '{"mcpServers": {"git": {"command": "not-started"}}}'})
    result = cli("token", "issue", "editor", "--tools", tools)
    assert (result.status, (problem or "") in result.err) == (2 if problem else 0, True)
    assert len(cli("token", "--json").json) == (not problem)
