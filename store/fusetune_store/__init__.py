"""The database: tables, queries and the job queue."""
