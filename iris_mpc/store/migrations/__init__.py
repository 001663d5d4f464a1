"""Alembic revisions of the store. Their ids are its format versions."""
