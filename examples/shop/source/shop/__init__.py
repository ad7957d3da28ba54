"""A small shop on PostgreSQL."""
