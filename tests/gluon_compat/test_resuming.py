"""An estimator's run that resumes loses nothing of the run before."""

import numpy as np

import mxops.gluon_compat as mx

from cases.estimator import prepared


def fit(folder, epochs):
    estimator, data, module = prepared(mx, np.random.RandomState(0))
    # The loss falls, so the first epoch is the best by this measure.
    handler = module.CheckpointHandler(
        str(folder),
        monitor=estimator.train_metrics[1],
        save_best=True,
        mode="max",
        resume_from_checkpoint=True,
    )
    estimator.fit(data, epochs=epochs, event_handlers=[handler])


def test_the_earlier_best_is_kept(tmp_path):
    fit(tmp_path, 2)
    before = {path.suffix: path.read_bytes() for path in tmp_path.glob("model-best.*")}
    fit(tmp_path, 4)
    kept = {path.suffix: path.read_bytes() for path in tmp_path.glob("model-epoch1batch6-best.*")}
    assert set(kept) == {".params", ".states"}
    assert kept == before
    assert (tmp_path / "model-best.params").read_bytes() != before[".params"]
