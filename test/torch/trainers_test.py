"""Other people's trainers choose the device unasked, and train on it as on the CPU."""

import logging

import accelerate
import lightning
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from support import ON_OPENCL, Test, assert_close

logging.disable(logging.WARNING)


class Regression(lightning.LightningModule):
    def __init__(self, dropout=0.0):
        torch.manual_seed(0)
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Dropout(dropout), nn.Linear(4, 4))
        self.seen = set()

    def forward(self, x):
        y = self.layers(x)
        self.seen.add((y.device.type, y.dtype))
        return {"loss": F.mse_loss(y.float(), x)}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


ROWS = [{"x": row} for row in torch.arange(32.0).cos().view(8, 4)]


def trained_by_hand():
    model = Regression()
    optimizer = model.configure_optimizers()
    for batch in DataLoader(ROWS, 2):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
    return model


class TrainersTest(Test):
    def setUp(self):
        super().setUp()
        self.addCleanup(accelerate.state.AcceleratorState._reset_state, True)

    def check(self, model, dtype=torch.float32):
        self.assertEqual(model.seen, {("cleat", dtype)})
        tolerances = {} if dtype == torch.float32 else {"rtol": 0, "atol": 0.01}
        assert_close(model.state_dict(), trained_by_hand().state_dict(), **tolerances)

    def test_accelerate(self):
        for precision, dtype in {"no": torch.float32, "bf16": torch.bfloat16}.items():
            accelerate.state.AcceleratorState._reset_state(True)
            accelerator, model = accelerate.Accelerator(mixed_precision=precision), Regression()
            prepared, optimizer, loader = accelerator.prepare(
                model, model.configure_optimizers(), DataLoader(ROWS, 2)
            )
            for batch in loader:
                optimizer.zero_grad()
                accelerator.backward(prepared(**batch)["loss"])
                optimizer.step()
            self.check(model, dtype)

    def test_accelerate_scales_the_loss_in_f16(self):
        accelerator, model = accelerate.Accelerator(mixed_precision="fp16"), Regression()
        accelerator.prepare(model)(ROWS[0]["x"].to(accelerator.device))
        self.assertEqual(model.seen, {("cleat", torch.float16)})
        self.assertTrue(accelerator.scaler.is_enabled())
        self.assertGreater(accelerator.scaler.scale(torch.ones((), device="cleat")).item(), 1)

    def test_lightning(self):
        for precision, dtype in {"32-true": torch.float32, "bf16-mixed": torch.bfloat16}.items():
            model = Regression()
            lightning.Trainer(
                max_epochs=1,
                precision=precision,
                default_root_dir=self.folder,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(model, DataLoader(ROWS, 2))
            self.check(model, dtype)

    def test_a_version_that_cannot_be_adapted_still_imports(self):
        (self.folder / "accelerate").mkdir()
        for name in "__init__.py", "state.py":
            (self.folder / "accelerate" / name).touch()
        printed = self.python(
            "-c", "import sys, cleat.torch; sys.stderr = sys.stdout; import accelerate.state"
        )
        self.assertIn("does not know this version of accelerate.state", printed)

    def test_fabric(self):
        fabric, model = lightning.Fabric(), Regression()
        prepared, optimizer = fabric.setup(model, model.configure_optimizers())
        for batch in fabric.setup_dataloaders(DataLoader(ROWS, 2)):
            optimizer.zero_grad()
            fabric.backward(prepared(**batch)["loss"])
            optimizer.step()
        self.check(model)

    def train(self, model, resume=None, **options):
        arguments = transformers.TrainingArguments(
            self.folder,
            per_device_train_batch_size=2,
            num_train_epochs=1,
            learning_rate=0.1,
            save_steps=2,
            disable_tqdm=True,
            report_to="none",
            **options,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=ROWS)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume)
        return model

    def test_trainer(self):
        ours = self.train(Regression())
        self.assertEqual(ours.seen, {("cleat", torch.float32)})
        theirs = self.train(Regression(), use_cpu=True)
        self.assertEqual(theirs.seen, {("cpu", torch.float32)})
        assert_close(ours.state_dict(), theirs.state_dict())

    def test_trainer_resumes_with_the_same_dropout(self):
        whole = self.train(Regression(0.5), bf16=not ON_OPENCL)
        resumed = self.train(Regression(0.5), str(self.folder / "checkpoint-2"), bf16=not ON_OPENCL)
        self.assertEqual(whole.seen, {("cleat", torch.float32 if ON_OPENCL else torch.bfloat16)})
        assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
