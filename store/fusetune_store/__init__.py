"""The tables, every query, and the job queue.

Queries are functions of a connection, so that a caller can put several in one transaction.
"""
