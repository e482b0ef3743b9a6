"""Limit the encoder's output width for FT-Transformer, whose cost is quadratic in the number of columns.

Needs the package rtdl-revisiting-models (Apache 2.0).
"""

import polars as pl
import torch
from rtdl_revisiting_models import FTTransformer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import tabseq

FEATURE_COUNT = 12
TRAIN_SIZE = 1500
EPOCHS = 6
BATCH_SIZE = 64

events, X, y = tabseq.make_events(2000)
encoder = tabseq.SequenceEncoder(events, cutoff="as_of", width=FEATURE_COUNT, random_state=0)
encoder.fit(X[:TRAIN_SIZE], y[:TRAIN_SIZE])
features = encoder.transform(X).select(pl.col("^seq_.*$")).to_numpy()

scaler = StandardScaler().fit(features[:TRAIN_SIZE])
numeric_inputs = torch.tensor(scaler.transform(features))
categorical_inputs = torch.tensor(X.select(pl.col("plan") == "plus").to_numpy()).long()
labels = torch.tensor(y).float()

torch.manual_seed(0)
architecture = FTTransformer.get_default_kwargs(n_blocks=1)
model = FTTransformer(n_cont_features=FEATURE_COUNT, cat_cardinalities=[2], d_out=1, **architecture)
optimizer = model.make_default_optimizer()
for _ in range(EPOCHS):
    for indices in torch.randperm(TRAIN_SIZE).split(BATCH_SIZE):
        optimizer.zero_grad()
        logits = model(numeric_inputs[indices], categorical_inputs[indices])[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[indices])
        loss.backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    test_logits = model(numeric_inputs[TRAIN_SIZE:], categorical_inputs[TRAIN_SIZE:])[:, 0]
print(f"AUROC {roc_auc_score(y[TRAIN_SIZE:], test_logits):.3f}")
