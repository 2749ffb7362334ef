"""The ledger's tables.

A model's certificates are numbered as they come, and each run of `blocks.SIZE` numbers is a block.
A promotion reads and writes a few packed values per block, and no row per certificate.
"""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from calwatch.store.schema import Document, Key, Serial, metadata

certificates = Table(
    "certificates",
    metadata,
    Column("model", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("digest", Key, nullable=False),
    Column("id", Key, nullable=False),
    Column("subject", Key),
    Column("added", BigInteger, nullable=False),
    Column("facts", Text, nullable=False),  # `Certificate.dumps`
    # Not led by the model: with no statistics, SQLite would scan all of its rows instead.
    Index("certificates_by_digest", "digest", "model"),
    Index("certificates_by_id", "id", "model"),
    Index("certificates_by_subject", "subject", "model"),
)

# Append-only.
certificate_originals = Table(
    "certificate_originals",
    metadata,
    Column("model", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("original", Text, nullable=False),
)

# The model version of the certificates that came, naming none, before any prediction had.
certificate_versions = Table(
    "certificate_versions",
    metadata,
    Column("model", Text, primary_key=True),
    Column("presumed", Text, nullable=False),
)

certificate_terms = Table(
    "certificate_terms",
    metadata,
    Column("model", Text, primary_key=True),
    Column("block", Integer, primary_key=True),
    Column("contexts", Document, nullable=False),
    Column("bands", Document, nullable=False),
    Column("terms", LargeBinary, nullable=False),
)

certificate_states = Table(
    "certificate_states",
    metadata,
    Column("model", Text, primary_key=True),
    Column("block", Integer, primary_key=True),
    Column("live_until", BigInteger, nullable=False),  # the block's last expiry
    Column("standard", Text, nullable=False),  # `Standard.key`, when all of it was last judged
    Column("reasons", LargeBinary, nullable=False),
    Column("expiries", LargeBinary, nullable=False),
)

# Append-only: the verdicts in a block that one calibrator, or one batch of certificates, changed.
certificate_changes = Table(
    "certificate_changes",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("block", Integer, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("fingerprint", Text),  # null where their model version is not serving
    Column("changes", LargeBinary, nullable=False),
    Index("certificate_changes_by_block", "model", "block", "number"),
)
