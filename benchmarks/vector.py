"""Measures the label-free vector, and what a pretrained encoder gives a model with few labels.

    python benchmarks/vector.py TASKS [--arms trees few-labels] [--only NAME ...] [--seed 0] [--peers PYTHON]

Each arm prints its scores. An error is 1 - AUROC, or the RMSE. The encoder is fitted on the training rows, without y.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import lag_baseline
import tabseq
from lag_baseline import Task
from quality import make_inputs, score_predictions

FEW_LABEL_COUNT = 400
FEW_LABEL_DRAWS = 3
NEIGHBOR_COUNT = 50
MAX_FIT_ROWS = 20_000  # of the linear model and of the neighbors
CLUSTER_COUNT = 8
COLES_TASKS = ("shopper_age", "retail_repurchase", "grocery_category")


@dataclass
class Experiment:
    directory: Path
    seed: int
    peers: str | None

    def __post_init__(self):
        self.task = Task.load(self.directory)
        self.events, self.X, self.y = make_inputs(self.task)
        self.train_rows = self.X.filter(self.task.train)

    def create_encoder(self, **parameters):
        parameters = {"random_state": self.seed} | parameters
        return tabseq.SequenceEncoder(self.events, cutoff="cutoff", verbose=False, **parameters)

    @cached_property
    def encoder(self):
        start_time = time.process_time()
        encoder = self.create_encoder().fit(self.train_rows)
        self.cpu_seconds = time.process_time() - start_time
        return encoder

    @cached_property
    def vector(self):
        return self.compute_features(self.encoder)

    def compute_features(self, transformer):
        return transformer.transform(self.X).drop(self.X.columns).to_numpy()

    def score_trees(self, features):
        return lag_baseline.score(self.task, features, self.seed)

    def score_estimator(self, estimator, features):
        """On standardized `features`."""
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(self.task.train))[:MAX_FIT_ROWS]
        clipper = FunctionTransformer(np.clip, kw_args={"min": -5, "max": 5})
        pipeline = make_pipeline(SimpleImputer(), StandardScaler(), clipper, estimator)
        pipeline.fit(features[rows], self.y[rows])
        return score_predictions(self.task, pipeline.predict(features[~self.task.train]))


def evaluate_trees(experiment):
    """The vector against the baseline's features, with three downstream models."""
    scores = {}
    for name, features in {"baseline": lag_baseline.lag_features(experiment.task), "vector": experiment.vector}.items():
        scores[f"{name}, trees"] = experiment.score_trees(features)
        scores[f"{name}, linear"] = experiment.score_estimator(RidgeCV(np.geomspace(1, 1e5, 11)), features)
        scores[f"{name}, neighbors"] = experiment.score_estimator(KNeighborsRegressor(NEIGHBOR_COUNT), features)
    return scores


def evaluate_addition(experiment):
    """The trees' scores on `LagFeatures`, without and with the vector."""
    transformer = tabseq.LagFeatures(experiment.events, cutoff="cutoff")
    lags = experiment.compute_features(transformer.fit(experiment.train_rows, experiment.y[experiment.task.train]))
    feature_sets = {"lags": lags, "lags + vector": np.hstack([lags, experiment.vector])}
    return {name: experiment.score_trees(features) for name, features in feature_sets.items()}


def evaluate_few_labels(experiment):
    """The classifier's mean score over random draws of training rows, without and with `pretrained`."""
    task = experiment.task
    if task.metric != "auroc":
        return {}
    scores = {"none": [], "pretrained": []}
    for draw in range(FEW_LABEL_DRAWS):
        rng = np.random.default_rng([experiment.seed, draw])
        rows = rng.choice(np.flatnonzero(task.train), FEW_LABEL_COUNT, replace=False)
        for name, pretrained in {"none": None, "pretrained": experiment.encoder}.items():
            model = tabseq.SequenceClassifier(
                experiment.events, cutoff="cutoff", pretrained=pretrained, random_state=draw, verbose=False
            )
            model.fit(experiment.X[rows], experiment.y[rows])
            scores[name].append(score_predictions(task, model.predict_proba(experiment.X.filter(~task.train))[:, 1]))
    return {name: np.mean(draw_scores) for name, draw_scores in scores.items()}


def evaluate_clusters(experiment):
    """The fraction of rows that keep their k-means cluster, after a refit on twice the training rows."""
    rows = experiment.train_rows
    old_rows = rows.filter(pl.col("cutoff") <= pl.col("cutoff").quantile(0.5, "lower"))
    if len(old_rows) == len(rows):  # all have one cutoff
        old_rows = rows.filter(pl.col(experiment.task.entity).rank("dense") % 2 == 0)
    old_encoder = experiment.create_encoder().fit(old_rows)
    new_encoder = experiment.create_encoder(pretrained=old_encoder, random_state=experiment.seed + 1).fit(rows)
    old_vector, new_vector = (
        encoder.transform(old_rows).drop(rows.columns).to_numpy() for encoder in (old_encoder, new_encoder)
    )
    clustering = KMeans(CLUSTER_COUNT, random_state=experiment.seed).fit(old_vector)
    return {"kept cluster": np.mean(clustering.labels_ == clustering.predict(new_vector))}


def evaluate_decay(experiment):
    """The vector and the validation loss of its network, with GRU-D and with a GRU that has no decay."""
    plain_encoder = experiment.create_encoder(network=tabseq.Network(cell="gru")).fit(experiment.train_rows)
    scores = {}
    for name, encoder in {"gru-d": experiment.encoder, "gru": plain_encoder}.items():
        scores[f"{name}, trees"] = experiment.score_trees(experiment.compute_features(encoder))
        scores[f"{name}, loss"] = min(record.held_out_loss for record in encoder.history_["summary"])
    return scores


def evaluate_coles(experiment):
    """The trees' score on CoLES's vector of the same width, trained for the CPU time of tabseq's entire fit."""
    if experiment.directory.name not in COLES_TASKS or not experiment.peers:
        return {}
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "vectors.npy")
        arguments = [experiment.directory, experiment.vector.shape[1], experiment.cpu_seconds, output_path]
        command = [experiment.peers, Path(__file__).with_name("coles.py"), *map(str, arguments)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return {"CoLES, trees": experiment.score_trees(np.load(output_path)), "CPU seconds": experiment.cpu_seconds}


ARMS = {
    "trees": evaluate_trees,
    "addition": evaluate_addition,
    "few-labels": evaluate_few_labels,
    "clusters": evaluate_clusters,
    "decay": evaluate_decay,
    "coles": evaluate_coles,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--only", nargs="+", help="names of tasks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", metavar="PYTHON", help="the interpreter of the environment in peers.txt")
    args = parser.parse_args()
    for name in args.only or sorted(path.parent.name for path in args.tasks.glob("*/task.json")):
        experiment = Experiment(args.tasks / name, args.seed, args.peers)
        for arm in args.arms:
            for model_name, score in ARMS[arm](experiment).items():
                print(f"| {name} | {model_name} | {score:.4f} |", flush=True)


if __name__ == "__main__":
    main()
