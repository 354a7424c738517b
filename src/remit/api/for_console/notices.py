"""Mark the owner's notices as read."""

from collections.abc import Collection

from remit.api.workspace import Workspace


def dismiss_notices(workspace: Workspace, notice_ids: Collection[str]) -> None:
    """Close only these notices, so that one that arrived after the owner looked stays open."""
    for notice in workspace.oversight.notices():
        if str(notice.id) in notice_ids:
            workspace._runtime.messages.close(notice)
