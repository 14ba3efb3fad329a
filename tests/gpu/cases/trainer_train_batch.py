# Trainer's training batch is too large.
# cause: activations
# names: -
# remedy: per_device_train_batch_size

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import tempfile
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
quiet = dict(output_dir=tempfile.mkdtemp(), report_to=[], disable_tqdm=True, save_strategy="no", max_steps=1)
model = GPT2LMHeadModel(GPT2Config(use_cache=False, n_layer=6))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 50257, (512, 512))]
trainer = Trainer(model, TrainingArguments(per_device_train_batch_size=512, **quiet), train_dataset=rows)

# %% oom
trainer.train()
