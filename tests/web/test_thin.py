"""import-linter checks what the web server and the protocols import. This checks what they reach through attributes."""

import ast

from support import CHECKOUT


def test_the_web_server_and_the_protocols_never_reach_for_the_runtime():
    reaches = []
    for package in ("web", "protocols"):
        for path in (CHECKOUT / "src" / "remit" / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Attribute) and node.attr in ("runtime", "_runtime"):
                    reaches.append(f"{path}:{node.lineno}")
    assert not reaches
