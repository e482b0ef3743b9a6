"""Networks on plain tensors. Nothing here imports a dataframe library."""
