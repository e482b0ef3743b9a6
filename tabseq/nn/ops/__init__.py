"""The operations that networks are built from. `reference` defines them, and `dispatch` selects an implementation."""
