"""Use a tabular foundation model as the table model: python pipelines/foundation_models.py tabicl|tabpfn

Needs the package of that name, which downloads its weights on first use. See docs/features.md for the licences.
"""

import sys

from sklearn.metrics import roc_auc_score

import tabseq


def create_tabicl(**options):
    from tabicl import TabICLClassifier

    return TabICLClassifier(**options)


def create_tabpfn(**options):
    from tabpfn import TabPFNClassifier
    from tabpfn.constants import ModelVersion

    # The weights of later versions are for non-commercial use only.
    return TabPFNClassifier.create_default_for_version(ModelVersion.V2, **options)


def fit_and_evaluate(table_model, row_count=1500):
    events, X, y = tabseq.make_events(row_count)
    train_size = row_count * 4 // 5  # each fold gets under 1,000 rows, the most that TabPFN accepts on a CPU
    model = tabseq.SequenceClassifier(events, cutoff="as_of", model=table_model, width=40, random_state=0)
    model.fit(X[:train_size], y[:train_size])
    probabilities = model.predict_proba(X[train_size:])[:, 1]
    print(f"AUROC {roc_auc_score(y[train_size:], probabilities):.3f}")
    return model


if __name__ == "__main__":
    if sys.argv[1:] == ["tabicl"]:
        fit_and_evaluate(create_tabicl())
    elif sys.argv[1:] == ["tabpfn"]:
        fit_and_evaluate(create_tabpfn())
    else:
        sys.exit(__doc__)
