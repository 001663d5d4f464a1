"""Format 1."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, String

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "party",
        Column("party", Integer, primary_key=True, autoincrement=False),
        Column("cluster_id", String, nullable=False),
        Column("width", Integer, nullable=False),
        Column("marks", LargeBinary, nullable=False),
    )
    op.create_table(
        "batches",
        Column("batch", BigInteger, primary_key=True, autoincrement=False),
        Column("head", LargeBinary, nullable=False),
    )
    op.create_table(
        "entries",
        *(Column(name, BigInteger, primary_key=True) for name in ("serial_id", "version", "batch")),
        Column("stamp", BigInteger, nullable=False),
        Column("eyes", Integer, nullable=False),
        Column("replaces", Boolean, nullable=False),
        Column("reference_hash", BigInteger),
        Column("padding", LargeBinary, nullable=False),
        Column("reference", LargeBinary),
        *(Column(name, LargeBinary, nullable=False) for name in ("checksums", "own", "prev")),
    )
    op.create_index("entries_index", "entries", ["serial_id", "version", "batch", "stamp", "eyes"])
    op.create_index("entries_by_batch", "entries", ["batch", "replaces", "serial_id"])
    op.create_index("entries_by_reference", "entries", ["reference_hash"])
    op.create_table(
        "facts",
        Column("kind", String, primary_key=True),
        Column("key", LargeBinary, primary_key=True),
        Column("batch", BigInteger, primary_key=True),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_index("facts_by_batch", "facts", ["batch"])
