"""A batch job from Parquet to Parquet: fit once, save the model, and then add features to each night's rows."""

import tempfile
from pathlib import Path

import polars as pl

import tabseq


def train_encoder(log_path: Path, rows_path: Path, model_path: Path) -> None:
    rows = pl.read_parquet(rows_path)
    events = tabseq.Events(log_path, entity="customer", time="at")
    encoder = tabseq.SequenceEncoder(events, cutoff="as_of", random_state=0)
    encoder.fit(rows.drop("churned"), rows["churned"])
    encoder.save(model_path)


def add_features(log_path: Path, rows_path: Path, model_path: Path, output_path: Path) -> None:
    encoder = tabseq.load(model_path, events=log_path)
    features = encoder.transform(pl.read_parquet(rows_path))
    features.write_parquet(output_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.parquet")
        training_rows_path = Path(directory, "training_rows.parquet")
        new_rows_path = Path(directory, "new_rows.parquet")
        model_path = Path(directory, "churn.tabseq")
        output_path = Path(directory, "features.parquet")

        # Synthetic input files. Use your own instead.
        events, X, y = tabseq.make_events(1000)
        events.source.write_parquet(log_path)
        X.with_columns(churned=y)[:800].write_parquet(training_rows_path)
        X[800:].write_parquet(new_rows_path)

        train_encoder(log_path, training_rows_path, model_path)
        add_features(log_path, new_rows_path, model_path, output_path)
        print("Wrote a table of shape", pl.read_parquet(output_path).shape)
