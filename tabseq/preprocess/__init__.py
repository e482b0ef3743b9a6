"""From typed columns to numbers and codes: the schema, vocabularies, scaling and labels."""
