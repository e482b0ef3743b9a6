"""`tabseq demo`."""

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

from tabseq.cli.command_options import DemoOptions
from tabseq.datasets import make_events
from tabseq.estimators.encoder import SequenceEncoder
from tabseq.estimators.lag_features import LagFeatures
from tabseq.estimators.transformer import FeatureTransformer
from tabseq.io.whole_log import read_as_polars

TRAIN_COUNT = 3000
TEST_COUNT = 1000
CUSTOMER_COUNT = TRAIN_COUNT + TEST_COUNT
NAME_WIDTH = 36  # of the printed table's first column


def _print_test_auroc(name: str, train_features: pl.DataFrame, test_features: pl.DataFrame, y: np.ndarray) -> None:
    booster = LGBMClassifier(learning_rate=0.05, num_leaves=8, n_jobs=1, verbose=-1)
    booster.fit(train_features, y[:TRAIN_COUNT])
    auroc = roc_auc_score(y[TRAIN_COUNT:], booster.predict(test_features, raw_score=True))
    print(f"{name:<{NAME_WIDTH}}{auroc:.3f}", flush=True)


def run_command(options: DemoOptions) -> None:
    events, X, y = make_events(CUSTOMER_COUNT)
    event_count = len(read_as_polars(events.source, events))
    print(f"A synthetic shop: {event_count:,} events of {CUSTOMER_COUNT:,} customers. Who will leave?")
    print("The first run also compiles the kernels.\n")
    print(f"{'LightGBM reads':<{NAME_WIDTH}}AUROC on {TEST_COUNT:,} unseen customers", flush=True)
    X_train = X[:TRAIN_COUNT]
    X_test = X[TRAIN_COUNT:]
    train_features = X_train.select(pl.col("plan") == "plus")
    test_features = X_test.select(pl.col("plan") == "plus")
    _print_test_auroc("the table alone", train_features, test_features, y)
    transformers: dict[str, FeatureTransformer] = {
        "the table and LagFeatures": LagFeatures(events, cutoff="as_of"),
        "those and SequenceEncoder": SequenceEncoder(events, cutoff="as_of", random_state=0, verbose=False),
    }
    for name, transformer in transformers.items():
        train_features = train_features.hstack(transformer.fit_transform(X_train, y[:TRAIN_COUNT]).drop(X.columns))
        test_features = test_features.hstack(transformer.transform(X_test).drop(X.columns))
        _print_test_auroc(name, train_features, test_features, y)
