"""The tables of a report. Their names and columns are public, and nothing here knows of HTML."""
