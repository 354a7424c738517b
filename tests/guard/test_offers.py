"""What answering "always" allows from then on."""

import pytest
from support import put, sh

from remit import Answer, Status

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.mark.parametrize(
    ("command", "reach", "offered"),
    [
        ("git fetch origin", "network", "shell(git fetch *) with the network"),
        ("cd src && npm ci", "network", "shell(cd *) with the network, shell(npm ci *) with the network"),
        ("git fetch origin", "unconfined", "shell(git fetch origin)"),
        ("gh pr view 12 && make 'a b'", "unconfined", "shell(gh pr view *), shell(make 'a b')"),
        ("cat ~/a | head", "unconfined", "shell(cat ~/a), shell(head)"),
        ("make $TARGET", "unconfined", None),
        ("ls *", "unconfined", None),
        ("git push", "unconfined", None),
    ],
)
def test_each_part_gets_a_narrow_rule(work, command, reach, offered):
    work(sh(command, **{reach: True}))
    assert work.workspace.approvals()[0].always == offered


def test_the_rule_matches_again_and_gives_no_more_reach_than_was_asked_for(work):
    work(sh("cd src && ls -a", network=True), approver=lambda approvals: [Answer(always=True)])
    assert work(sh("ls -l", network=True)).status is Status.DONE
    assert work(sh("ls -a", unconfined=True)).status is Status.WAITING
    assert work(sh("ls; cat a", network=True)).status is Status.WAITING
    assert work.workspace.approvals()[0].always != "shell(ls; cat a)"


def test_a_part_that_is_allowed_already_is_not_offered(work, root):
    put(root, {"remit.toml": '[rules]\nallow = ["shell(make)"]'})
    work(sh("make && make install", unconfined=True))
    assert work.workspace.approvals()[0].always == "shell(make install)"
