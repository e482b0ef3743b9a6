"""The table models on top of the features: boosters, target encoding and the blend. Nothing here imports torch."""
