"""The journal's tables. The format version is the number of migrations applied; they only go forward."""

from collections.abc import Sequence

import apsw

from remit.core.errors import RemitError

# A query must spell these as the indexes do, so they are as fixed as the migrations.
SEVERAL = "*"  # stands for the file of a patch to several
FILE_OF = f"""iif(json_array_length(content, '$.patch.also'), '{SEVERAL}',
    coalesce(json_extract(content, '$.path'), json_extract(content, '$.patch.target')))"""
HAS_A_FILE = """substr(content, 1, 8) IN ('{"path":', '{"patch"')"""
WRITES = "type IN ('changed', 'staged', 'proposed')"

# Append to this; never edit an entry that has been released.
MIGRATIONS: Sequence[tuple[str, str]] = (
    (
        "events, payloads and the ledger",
        """
        CREATE TABLE events (
            id INTEGER PRIMARY KEY,
            run TEXT NOT NULL,
            sequence INTEGER NOT NULL,
            time TEXT NOT NULL,
            type TEXT NOT NULL,
            version INTEGER NOT NULL,
            trust INTEGER NOT NULL,
            body TEXT NOT NULL,
            payload TEXT,
            hash TEXT NOT NULL,
            UNIQUE (run, sequence)
        );
        CREATE TABLE payloads (hash TEXT PRIMARY KEY, content TEXT NOT NULL);
        CREATE INDEX by_type ON events (type, id);
        CREATE INDEX successors ON events (json_extract(body, '$.previous')) WHERE type = 'started';
        CREATE INDEX stops ON events (json_extract(body, '$.status')) WHERE type = 'stopped';
        CREATE TABLE ledger (
            id INTEGER PRIMARY KEY,
            time REAL NOT NULL,
            run TEXT NOT NULL,
            agent TEXT NOT NULL,
            model TEXT NOT NULL,
            skills TEXT NOT NULL,
            usd REAL,
            tokens INTEGER NOT NULL,
            settled INTEGER NOT NULL
        );
        CREATE INDEX spending ON ledger (time, usd, tokens, settled);
        CREATE INDEX unpriced ON ledger (time, tokens, settled) WHERE usd IS NULL;
        CREATE INDEX open_calls ON ledger (run) WHERE NOT settled;
        CREATE TABLE charges (account TEXT, entry INTEGER, PRIMARY KEY (account, entry)) WITHOUT ROWID;
        """,
    ),
    (
        "track records, landings, patches and claims",
        """
        CREATE INDEX appraisals ON events (json_extract(body, '$.version'), id) WHERE type = 'appraised';
        CREATE INDEX landings ON events (json_extract(body, '$.key'), id) WHERE type = 'landed';
        CREATE INDEX proposals ON events (json_extract(body, '$.id')) WHERE type = 'proposed';
        CREATE INDEX for_the_owner ON events (json_extract(body, '$.automatic')) WHERE type = 'proposed';
        CREATE INDEX verdicts ON events (json_extract(body, '$.id'), id) WHERE type = 'settled';
        CREATE INDEX claims ON events (json_extract(body, '$.id'), id) WHERE type = 'remembered';
        CREATE INDEX threads ON events (json_extract(body, '$.thread'), id) WHERE type = 'remembered';
        """,
    ),
    (
        "triggers, messages and checkpoints",
        """
        CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
        CREATE TABLE firings (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            trigger TEXT NOT NULL,
            slot TEXT NOT NULL,
            time REAL NOT NULL,
            outcome TEXT NOT NULL,
            count INTEGER NOT NULL,
            run TEXT,
            detail TEXT NOT NULL,
            given TEXT NOT NULL,
            UNIQUE (trigger, slot)
        );
        CREATE INDEX history ON firings (trigger, id);
        CREATE INDEX open_firings ON firings (id) WHERE outcome IN ('queued', 'running', 'waiting');
        CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            channel TEXT NOT NULL,
            key TEXT NOT NULL,
            time REAL NOT NULL,
            body TEXT,
            parts_sent INTEGER NOT NULL DEFAULT 0,
            tries INTEGER NOT NULL DEFAULT 0,
            not_before REAL NOT NULL DEFAULT 0,
            UNIQUE (channel, key)
        );
        CREATE INDEX open_messages ON messages (channel, id) WHERE body IS NOT NULL;
        CREATE INDEX evolutions ON events (json_extract(body, '$.subject'), id) WHERE type = 'evolved';
        CREATE INDEX kinds ON events (json_extract(body, '$.kind'), id) WHERE type = 'started';
        """,
    ),
    (
        "writes and patches, by their file",
        f"""
        CREATE INDEX files ON payloads ({FILE_OF}) WHERE {HAS_A_FILE};
        CREATE INDEX writes ON events (payload) WHERE {WRITES};
        """,
    ),
)


def migrate(database: apsw.Connection) -> None:
    """Apply the migrations that the database has not had yet."""
    current = database.pragma("user_version")
    if current > len(MIGRATIONS):
        raise RemitError(
            f"{database.filename} has format {current}, and this Remit reads up to {len(MIGRATIONS)}. Upgrade Remit."
        )
    for version, (_, statements) in enumerate(MIGRATIONS[current:], current + 1):
        with database:
            database.execute(statements)
            database.pragma("user_version", version)
