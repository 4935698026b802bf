"""Run in CAREamics's environment: train on halves.npz for some minutes, and write denoised.npy."""

import sys
from datetime import timedelta

import numpy as np
from careamics import CAREamist
from careamics.config import create_n2n_config
from lightning.pytorch.callbacks import Timer

if __name__ == "__main__":
    data = np.load("halves.npz")
    # Its defaults, with the smallest batch that it recommends.
    config = create_n2n_config(
        experiment_name="n2n",
        data_type="array",
        axes="ZYX",
        patch_size=[32, 32, 32],
        batch_size=8,
        num_epochs=10_000,
    )
    budget = Timer(timedelta(minutes=float(sys.argv[1])))
    peer = CAREamist(config, work_dir=".", callbacks=[budget], enable_progress_bar=False)
    halves = [data["even"], data["odd"]]
    peer.train(train_data=halves, train_data_target=halves[::-1])
    results, _ = peer.predict(list(data["unseen"]))
    np.save("denoised.npy", np.mean(results, axis=0).squeeze())
