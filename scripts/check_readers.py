"""Have each real tool write known scores, and check that `compare` reads them back.

    pip install torch transformers accelerate lightning tensorboard tensorboardX hydra-core \
        mlflow-skinny sqlalchemy alembic "ray[tune]" stable-baselines3
    python scripts/check_readers.py [FOLDER]

Nothing is trained for more than a few steps, no server starts, and telemetry is off.
"""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxbench as jb

os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
}
ARMS, SEEDS = ("old", "new"), (11, 5, 42, 7)

Writer = Callable[[Path, str, int], float]
"""From an arm's folder, its name and a seed to the last score that the tool has written there."""


def curve(arm: str, seed: int) -> list[float]:
    """Three scores."""
    return list(map(float, np.random.default_rng([ARMS.index(arm), seed]).random(3)))


def tensorboard(folder: Path, arm: str, seed: int) -> float:
    """PyTorch's writer, with tensors for some seeds and plain values for the others.

    A first try got further and crashed, and the restart purges it.
    """
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / f"seed_{seed}")) as writer:
        writer.add_scalar("score", 50, 7)
    with SummaryWriter(str(folder / f"seed_{seed}"), purge_step=0) as writer:
        for step, value in enumerate(curve(arm, seed)):
            writer.add_scalar("score", value, step, new_style=seed > 9, double_precision=seed > 20)
            writer.add_histogram("weights", np.arange(9), step)
    return curve(arm, seed)[-1]


def mlflow_store(folder: Path, arm: str, seed: int, in_files: bool = True) -> float:
    """The file store, or SQLite. Each run has a deleted twin, and a parent that repeats it."""
    import mlflow

    store = folder.parent
    client = mlflow.MlflowClient(store.as_uri() if in_files else f"sqlite:///{store}/mlflow.db")
    found = client.get_experiment_by_name(arm)
    experiment = found.experiment_id if found else client.create_experiment(arm, str(store / "a"))
    parent = client.create_run(experiment).info.run_id
    client.log_param(parent, "seed", 1000 + seed)
    client.log_metric(parent, "score", curve(arm, seed)[-1])
    client.set_terminated(parent)
    for shift in (0, 5):
        run = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
        client.log_param(run, "seed", seed)
        for step, value in enumerate(curve(arm, seed)):
            client.log_metric(run, "score", value + shift, step=step)
        client.set_terminated(run)
    client.delete_run(run)
    return curve(arm, seed)[-1]


def trainer(folder: Path, arm: str, seed: int) -> float:
    """Hugging Face's, with a checkpoint at each epoch and its event files beside them."""
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    rows = [{"input_ids": torch.tensor([k, 1]), "labels": k % 2} for k in range(8)]
    values = iter(curve(arm, seed))
    options = transformers.TrainingArguments(
        str(folder / f"seed_{seed}"),
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to="tensorboard",
        disable_tqdm=True,
    )
    model = transformers.BertForSequenceClassification(config)
    made = transformers.Trainer(
        model, options, None, rows, rows, compute_metrics=lambda _: {"score": next(values)}
    )
    made.train()
    made.save_state()
    return curve(arm, seed)[-1]


def lightning(folder: Path, arm: str, seed: int) -> float:
    """Its CSV and TensorBoard loggers at once, in folders that count versions."""
    import lightning as pl
    import torch
    from lightning.pytorch import loggers

    class Module(pl.LightningModule):
        def __init__(self, seed: int) -> None:
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch: Any, number: int) -> Any:
            self.log("train_loss", loss := self.layer(batch).sum(), on_step=True, on_epoch=True)
            return loss

        def validation_step(self, batch: Any, number: int) -> None:
            self.log("score", curve(arm, seed)[self.current_epoch])

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters())

    both = [loggers.CSVLogger(folder, "csv"), loggers.TensorBoardLogger(folder, "tb")]
    data = torch.utils.data.DataLoader(torch.ones(4, 1))
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    pl.Trainer(max_epochs=3, logger=both, **quiet).fit(Module(seed), data, data)
    return curve(arm, seed)[-1]


def ray_tune(folder: Path, arm: str, seed: int) -> float:
    """Its three loggers, called as a trial calls them."""
    from ray.tune import logger

    class Trial(types.SimpleNamespace):
        __hash__ = object.__hash__  # type: ignore[assignment]

    number = SEEDS.index(seed)
    home = folder / f"f_3b1c2_0000{number}_{number}_seed={seed}_2026-01-0{number + 1}_10-00-00"
    home.mkdir(parents=True)
    trial = Trial(local_path=str(home), config={"seed": seed}, init_local_path=lambda: None)
    trial.storage, trial.evaluated_params, trial.checkpoint = None, {}, None
    for kind in (logger.CSVLoggerCallback, logger.JsonLoggerCallback, logger.TBXLoggerCallback):
        callback = kind()
        for step, value in enumerate(curve(arm, seed), 1):
            result = {"score": value, "training_iteration": step, "config": trial.config}
            callback.log_trial_result(step, trial, result)
        callback.log_trial_end(trial)
    return curve(arm, seed)[-1]


def hydra(folder: Path, arm: str, seed: int) -> float:
    """A multirun, whose jobs are numbered in another order for each arm, and which prints."""
    if seed == SEEDS[0]:
        folder.mkdir()
        (program := folder.parent / "main.py").write_text(
            "import hydra, logging\n"
            "@hydra.main(version_base=None)\n"
            "def main(config):\n"
            f"    for k, v in enumerate({ {s: curve(arm, s) for s in SEEDS} }[config.seed]):\n"
            "        logging.info(f'epoch {k}: score={v}')\n"
            "main()"
        )
        seeds = ",".join(map(str, SEEDS[:: 1 if arm == "old" else -1]))
        words = ["-m", f"+seed={seeds}", "+data.seed=${seed}", f"hydra.sweep.dir={folder}"]
        subprocess.run([sys.executable, program, *words], check=True, capture_output=True)
    return curve(arm, seed)[-1]


def stable_baselines(folder: Path, arm: str, seed: int) -> float:
    """An `EvalCallback`, on a pole that an untrained agent drops."""
    import stable_baselines3 as sb3
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env

    home, own = str(folder / f"CartPole-v1_{SEEDS.index(seed)}"), seed + ARMS.index(arm)
    evaluate = EvalCallback(make_vec_env("CartPole-v1"), log_path=home, eval_freq=10, verbose=0)
    world = make_vec_env("CartPole-v1", monitor_dir=home)
    sb3.A2C("MlpPolicy", world, seed=own).learn(30, evaluate)
    return float(evaluate.last_mean_reward)


TOOLS: dict[str, tuple[Writer, str]] = {
    "TensorBoard": (tensorboard, "score"),
    "MLflow files": (mlflow_store, "score"),
    "MLflow SQLite": (functools.partial(mlflow_store, in_files=False), "score"),
    "Trainer": (trainer, "eval_score"),
    "Lightning": (lightning, "score"),
    "Ray Tune": (ray_tune, "score"),
    "Hydra": (hydra, "score"),
    "Stable-Baselines3": (stable_baselines, "results"),
}


def main() -> int:
    """Print each tool's reading. Returns 1 if any is wrong."""
    root, wrong = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()).absolute(), False
    for name, (write, metric) in TOOLS.items():
        (home := root / name.replace(" ", "_")).mkdir(parents=True)
        with contextlib.redirect_stdout(sys.stderr):
            old, new = ([write(home / arm, arm, seed) for seed in SEEDS] for arm in ARMS)
        store = home / "mlflow.db" if "SQLite" in name else home
        sources = [store] if "MLflow" in name else [home / arm for arm in ARMS]
        found = jb.compare(*sources, baseline="old", idea="new", metric=metric).to_dict()
        diffs = found["comparison"]["per_seed_diffs"]
        right = np.allclose(np.sort(diffs), np.sort(np.subtract(new, old)), atol=1e-6)
        print(f"{name}: {'right' if right else 'WRONG'}. {found['notes'][0]}", flush=True)
        wrong |= not right
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
