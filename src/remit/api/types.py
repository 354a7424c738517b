"""The types that the API's methods take and return, where a layer below defines them.

Front ends import them from here, since they may not import those layers. Only data belongs here, and no operation.
"""

from remit.context.breakdown import Breakdown
from remit.engine.calls.approvals import Answer, Approval
from remit.engine.changes.steering_patches import Proposal
from remit.engine.changes.undo import UndoReport
from remit.evolve.blame import Origin
from remit.evolve.cases import Split, Suite
from remit.evolve.evaluate import Evaluation
from remit.guard.budget import BudgetLevel, Cap
from remit.integrations.mcp.tool_cache import ToolCache
from remit.memory.daily_pass import TidyReport
from remit.memory.forget import Erasure
from remit.memory.ingest import Ingestion
from remit.memory.provenance import ClaimRecord, NoteVersion
from remit.memory.subjects import AmbiguousError
from remit.memory.writer import Note
from remit.search.items import Hit, Kind
from remit.search.run_index import RunIndex, RunRow, UseCount
from remit.store.config.settings import Settings
from remit.store.definitions.skills import Skill
from remit.store.fs.layout import Layout
from remit.store.journal.firings import Firing
from remit.store.journal.leases import LeaseTakenError
from remit.store.journal.outbox import Message, QueuedMessage
from remit.store.journal.run_stats import Tally
from remit.store.journal.verify import Audit
from remit.tasks.status import TaskCard
from remit.tasks.verdicts import Verdict
from remit.tasks.worker_pool import WorkReport
from remit.triggers.definitions import Trigger

__all__ = [
    "AmbiguousError",
    "Answer",
    "Approval",
    "Audit",
    "Breakdown",
    "BudgetLevel",
    "Cap",
    "ClaimRecord",
    "Erasure",
    "Evaluation",
    "Firing",
    "Hit",
    "Ingestion",
    "Kind",
    "Layout",
    "LeaseTakenError",
    "Message",
    "Note",
    "NoteVersion",
    "Origin",
    "Proposal",
    "QueuedMessage",
    "RunIndex",
    "RunRow",
    "Settings",
    "Skill",
    "Split",
    "Suite",
    "Tally",
    "TaskCard",
    "TidyReport",
    "ToolCache",
    "Trigger",
    "UndoReport",
    "UseCount",
    "Verdict",
    "WorkReport",
]
