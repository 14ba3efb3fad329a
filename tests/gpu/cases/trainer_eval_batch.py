# The training batch is 1; it is evaluation's that fails.
# see: https://github.com/unslothai/unsloth/pull/5168
# cause: activations
# names: -
# remedy: per_device_eval_batch_size

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
import tempfile
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
quiet = dict(output_dir=tempfile.mkdtemp(), report_to=[], disable_tqdm=True, save_strategy="no", max_steps=1)
model = GPT2LMHeadModel(GPT2Config(use_cache=False, n_layer=2))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 50257, (CARD // 170_000_000, 512))]

# %% oom
args = TrainingArguments(per_device_train_batch_size=1, per_device_eval_batch_size=len(rows), **quiet)
Trainer(model, args, eval_dataset=rows).evaluate()
