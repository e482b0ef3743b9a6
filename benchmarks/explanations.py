"""The CPU time of `explain_predictions` beside that of `predict`, and what `feature_importances_` adds to a fit.

python benchmarks/explanations.py TASK_DIRECTORY
"""

import sys
import time
from pathlib import Path

import tabseq
from speed import fit_on_training_rows, load_task

ROW_COUNT = 2000


def print_cpu_time(label, function):
    start = time.process_time()
    function()
    print(f"{label}: {time.process_time() - start:.2f} s", flush=True)


def main():
    task, events, X = load_task(Path(sys.argv[1]))
    model = tabseq.SequenceClassifier(events, cutoff="cutoff", random_state=0, max_seconds=100)
    print_cpu_time("fit", lambda: fit_on_training_rows(model, task, X))
    print_cpu_time("feature_importances_", lambda: model.feature_importances_)
    rows = X.filter(~task.train).sample(ROW_COUNT, seed=0)
    model.explain_predictions(rows.head(1))  # loads the compiled kernels
    print_cpu_time(f"predict, {ROW_COUNT:,} rows", lambda: model.predict(rows))
    print_cpu_time(f"explain_predictions, {ROW_COUNT:,} rows", lambda: model.explain_predictions(rows, top_k=3))


if __name__ == "__main__":
    main()
