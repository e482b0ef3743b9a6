"""A daily job: load yesterday's state, read only today's events, and write features."""

import datetime as dt
import tempfile
from pathlib import Path

import polars as pl

import tabseq

ONE_DAY = dt.timedelta(days=1)


def run_daily_job(directory: Path, date: dt.date, new_events: pl.DataFrame, rows: pl.DataFrame) -> None:
    encoder = tabseq.load(directory / "model.tabseq")
    stream = tabseq.Stream.load(directory / "state.tabseq", encoder)
    stream.update(new_events, batch_id=date)  # skipped if this date was already applied, so a retry is safe
    stream.transform(rows).write_parquet(directory / "features.parquet")
    stream.save(directory / "state.tabseq")


if __name__ == "__main__":
    events, X, _ = tabseq.make_events(500)
    log = events.source
    start_time = dt.datetime(2024, 5, 1)

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)

        # Once: fit the model, and start a stream from the stored history.
        encoder = tabseq.SequenceEncoder(events, cutoff="as_of", random_state=0)
        encoder.fit(X.with_columns(as_of=start_time))
        encoder.save(directory / "model.tabseq")
        stream = tabseq.Stream(encoder)
        stream.update(log.filter(pl.col("at") < start_time))
        stream.save(directory / "state.tabseq")

        for day_index in range(3):
            day_start = start_time + day_index * ONE_DAY
            day_end = day_start + ONE_DAY
            new_events = log.filter(pl.col("at").is_between(day_start, day_end, closed="left"))
            rows = X.with_columns(as_of=day_end)
            run_daily_job(directory, day_start.date(), new_events, rows)

        stream_features = pl.read_parquet(directory / "features.parquet").drop(X.columns).to_numpy()
        batch_features = encoder.transform(rows).drop(X.columns).to_numpy()
        print(f"Largest difference from the batch path: {abs(stream_features - batch_features).max():.1e}")
