"""The recipes in docs/trainers.md, run as they stand: four steps, and four more after resuming."""

import importlib.util
import os
import re
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

import mxops

from ranks import assert_same_on_all_ranks
from support import ROOT, output_of, run_python

pytestmark = pytest.mark.slow
RECIPES = dict(
    zip(
        ["transformers", "accelerate", "lightning"],
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/trainers.md").read_text(), re.DOTALL),
        strict=True,
    )
)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(80, 80)

    def forward(self, x):
        return {"loss": (self.layer(x) - x).square().mean()}


def follow(library, **names):
    names |= {"torch": torch, "mxops": mxops, library: importlib.import_module(library)}
    exec(RECIPES[library], names)
    return names


def with_transformers(network, data, folder, steps):
    from transformers import Trainer, TrainingArguments

    settings = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "lr_scheduler_type": "constant"}
    arguments = TrainingArguments(
        folder, max_steps=steps, save_steps=4, per_device_train_batch_size=4, **settings
    )
    trainer = Trainer(network, arguments, train_dataset=[{"x": x} for x in data])
    names = follow(
        "transformers", trainer=trainer, resume_from=f"{folder}/checkpoint-4" if steps > 4 else None
    )
    if steps == 4:
        trainer.train()  # once more, from the start
    return trainer.pop_callback(names["Compress"]).compression


def with_accelerate(network, data, folder, steps):
    from accelerate import Accelerator

    accelerator, optimizer = Accelerator(cpu=True), torch.optim.Adam(network.parameters())
    names = follow(
        "accelerate",
        accelerator=accelerator,
        model=network,
        optimizer=optimizer,
        resume_from=steps > 4 and folder,
    )
    for batch in data[dist.get_rank() :: 2].split(4):
        names["optimizer"].zero_grad()
        accelerator.backward(names["model"](batch)["loss"])
        names["optimizer"].step()
    accelerator.save_state(folder)
    return names["compression"]


def with_lightning(network, data, folder, steps):
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.network(batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Module()
    module.network = network
    settings = {
        "accelerator": "cpu",
        "devices": 2,
        "max_epochs": steps // 4,
        "logger": False,
        "default_root_dir": folder,
    }
    resume_from = f"{folder}/checkpoints/epoch=0-step=4.ckpt" if steps > 4 else None
    loader = torch.utils.data.DataLoader(data, 4)
    return (
        follow("lightning", module=module, loader=loader, settings=settings, resume_from=resume_from)[
            "trainer"
        ]
        .callbacks[0]
        .compression
    )


def train_and_resume(library, folder):
    rank = str(dist.get_rank())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    # The group exists already, so nothing connects to this port.
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1", HF_HUB_OFFLINE="1")
    data = torch.randn(32, 80)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for steps in (4, 8):
            state = globals()[f"with_{library}"](network := Network(), data, folder, steps)
            has_trained_twice = library == "transformers"
            assert (
                state.steps == steps + 4 * has_trained_twice and state.bytes_saved > 5 * state.bytes_sent > 0
            )
            assert_same_on_all_ranks([p.detach() for p in network.parameters()])
    return sum("mxops" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("library", RECIPES)
def test_a_recipe_compresses_and_resumes(library, own_ranks, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    assert own_ranks(2).run(train_and_resume, library, str(tmp_path)) == [0, 0]


def test_the_accelerate_recipe_runs_in_one_process(tmp_path):
    pytest.importorskip("accelerate")
    program = f"""import accelerate, mxops, torch
for resume_from in None, ".":
    accelerator, model = accelerate.Accelerator(cpu=True), torch.nn.Linear(80, 80)
    optimizer = torch.optim.Adam(model.parameters())
    exec({RECIPES["accelerate"]!r})
    accelerator.save_state(".")
print(compression.bytes_sent)"""
    assert output_of(run_python(program, cwd=tmp_path)).split() == ["0"]
