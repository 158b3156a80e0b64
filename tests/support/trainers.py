"""Tiny models for the real trainers. Run as a script, it trains on two ranks: see `main`."""

import json
import os
import sys
import time
from pathlib import Path

import torch

LENGTH = 8


def token_rows(n):
    rows = torch.randint(50, (n, LENGTH), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in rows]


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def hf_trainer(folder, callbacks, rows=22, **arguments):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_dropout=0.1,
        attn_implementation="eager",
    )
    usual = {
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "logging_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
        "use_cpu": True,
    }
    return Trainer(
        LlamaForCausalLM(config),
        TrainingArguments(str(folder), **usual | arguments),
        train_dataset=token_rows(rows),
        eval_dataset=token_rows(6),
        callbacks=callbacks,
    )


def lightning_fit(folder, callbacks, rows=22, *, load_s=0.0, fail_at=None, **options):
    import lightning
    from lightning.pytorch.loggers import CSVLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(LENGTH, 1))

        def training_step(self, batch, index):
            if index == fail_at:
                raise RuntimeError("diverged")
            return self.net(batch["input_ids"].float()).square().mean()

        def validation_step(self, batch, index):
            self.log("score", self.net(batch["input_ids"].float()).mean(), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def collate(rows):
        time.sleep(load_s)
        return torch.utils.data.default_collate(rows)

    torch.manual_seed(0)
    usual = {
        "accelerator": "cpu",
        "max_epochs": 2,
        "accumulate_grad_batches": 2,
        "log_every_n_steps": 2,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "logger": CSVLogger(folder, "logs", 0),
    }
    model, trainer = Model(), lightning.Trainer(callbacks=callbacks, **usual | options)
    train = torch.utils.data.DataLoader(token_rows(rows), 4, shuffle=True, collate_fn=collate)
    trainer.fit(model, train, torch.utils.data.DataLoader(token_rows(6), 4))
    return trainer


def main():
    """Two ranks train with each of the trainers in turn."""
    from transformers import LlamaForCausalLM, Trainer  # noqa: F401 - once, before the fork

    from wattlab.integrations import huggingface, lightning

    child = os.fork()
    rank = str(int(not child))
    os.environ.update(
        RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", TORCHELASTIC_RUN_ID="t"
    )
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")  # unused: a file joins them
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{Path('store').absolute()}", rank=int(rank), world_size=2
    )
    lightning_fit(".", [lightning.WattlabCallback("lit")], 24, devices=2, strategy="ddp")
    trainer = hf_trainer("out", [huggingface.WattlabCallback("hf")], 24, ddp_backend="gloo")
    trainer.train()
    if child:
        trainer.log({"loss": 0.0})  # on one rank alone, which must not wait for the other
        Path("history.json").write_text(json.dumps(trainer.state.log_history))
    os._exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    main()
