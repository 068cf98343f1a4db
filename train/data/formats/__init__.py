"""Readers of the files that data comes in: tables, rows of text and archives."""
