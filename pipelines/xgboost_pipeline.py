"""Both transformers and XGBoost in one scikit-learn pipeline. Needs the `xgboost` extra."""

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import tabseq

TRAIN_SIZE = 2000

events, X, y = tabseq.make_events(2500)
X = X.to_pandas()

model = make_pipeline(
    tabseq.SequenceEncoder(events, cutoff="as_of", random_state=0),
    tabseq.LagFeatures(events, cutoff="as_of"),
    # The entity and cutoff columns are not features, so this step drops them.
    make_column_transformer(
        ("passthrough", make_column_selector("^(?:seq|lag)_")),
        (OneHotEncoder(), ["plan"]),
    ),
    XGBClassifier(n_estimators=60, max_depth=3, learning_rate=0.1),
)
model.fit(X[:TRAIN_SIZE], y[:TRAIN_SIZE])
probabilities = model.predict_proba(X[TRAIN_SIZE:])[:, 1]
print(f"AUROC {roc_auc_score(y[TRAIN_SIZE:], probabilities):.3f}")
