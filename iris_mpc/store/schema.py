"""The tables. A change here needs a revision in migrations/versions."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, String, Table

metadata = MetaData()

party = Table(
    "party",
    metadata,
    Column("party", Integer, primary_key=True, autoincrement=False),
    Column("cluster_id", String, nullable=False),
    Column("width", Integer, nullable=False),
    Column("marks", LargeBinary, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("batch", BigInteger, primary_key=True, autoincrement=False),
    Column("head", LargeBinary, nullable=False),
)

entries = Table(
    "entries",
    metadata,
    Column("serial_id", BigInteger, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("stamp", BigInteger, nullable=False),
    Column("eyes", Integer, nullable=False),
    Column("replaces", Boolean, nullable=False),  # the person may have older entries, to be purged
    Column("reference_hash", BigInteger),
    # SQLite moves the start of a row between pages, and may leave copies that even secure_delete misses. A page of
    # padding pushes what follows into overflow pages, which never move.
    Column("padding", LargeBinary, nullable=False),
    Column("reference", LargeBinary),
    Column("checksums", LargeBinary, nullable=False),
    Column("own", LargeBinary, nullable=False),
    Column("prev", LargeBinary, nullable=False),
    Index("entries_index", "serial_id", "version", "batch", "stamp", "eyes"),  # lets a start-up skip the shares
    Index("entries_by_batch", "batch", "replaces", "serial_id"),
    Index("entries_by_reference", "reference_hash"),
)

facts = Table(
    "facts",
    metadata,
    Column("kind", String, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    Column("batch", BigInteger, primary_key=True),
    Column("record", LargeBinary, nullable=False),
    Index("facts_by_batch", "batch"),
)
