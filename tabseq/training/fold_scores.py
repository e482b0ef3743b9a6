"""Scores training rows with the network of their own fold, from the tensors that training already holds."""

from functools import partial

import numpy as np
import torch

from tabseq.nn.batch import Cutoffs
from tabseq.training.cross_fitting import CrossFitData
from tabseq.training.related_windows import compute_related_states
from tabseq.training.runner import create_task_runner

BATCH_SIZE = 1 << 15  # steps and rows


def compute_fold_scores(cross_fit: CrossFitData, row_mask: np.ndarray, window: int) -> np.ndarray:
    """Raw scores of shape (row, output), with NaN outside `row_mask`. Histories are truncated as in training."""
    ensemble = cross_fit.fold_ensemble
    row_folds = ensemble.folds.assign_rows(cross_fit.dataset.rows)
    scores = np.full((len(row_mask), ensemble.target.output_count), np.nan)

    @torch.no_grad()
    def score_fold(fold: int) -> None:
        windows = cross_fit.create_windows(row_mask & (row_folds == fold), window)
        for table in windows.draw_epoch(BATCH_SIZE, np.random.default_rng(0)):
            sample = windows.build_sample(table)
            rows = cross_fit.row_tensors.select_rows(sample.rows)
            cutoffs = Cutoffs(sample.row_history, sample.row_end, rows.idle_times)
            network = ensemble.networks[fold]
            related_states = compute_related_states(network, cross_fit.related, sample.rows, window)
            output = network.backbone(sample.batch)
            network_scores = ensemble.compute_scores(fold, rows.context, related_states, output, cutoffs).cpu().numpy()
            indices = sample.rows.cpu().numpy()
            scores[indices] = ensemble.label_center + cross_fit.anchor_offsets[fold][indices] + network_scores

    folds = np.unique(row_folds[row_mask]).tolist()
    create_task_runner(cross_fit.device).run_tasks([partial(score_fold, fold) for fold in folds])
    return scores
