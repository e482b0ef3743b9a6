"""Attributes predictions to source columns and to single steps."""
