"""Adds the tables that let controllers do without a shared folder: facts about the installation, and notes."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table("facts", sa.Column("name", _TEXT, primary_key=True), sa.Column("value", _TEXT, nullable=False))
    op.create_table(
        "notes",
        sa.Column("user_digest", _TEXT, nullable=False),
        sa.Column("principal_digest", _TEXT, nullable=False),
        sa.Column("notebook", _TEXT, nullable=False),
        sa.Column("id", _TEXT, nullable=False),
        sa.Column("text", _TEXT, nullable=False),
        sa.Column("stored_us", sa.BigInteger, nullable=False),
        sa.Column("model", _TEXT),
        sa.Column("vector", sa.LargeBinary),
        sa.PrimaryKeyConstraint("user_digest", "principal_digest", "notebook", "id"),
    )
    op.create_index("notes_by_notebook", "notes", ["notebook", "user_digest", "principal_digest"])
