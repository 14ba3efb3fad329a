# With compute_metrics set, Trainer keeps the logits of the whole evaluation set on the GPU.
# cause: variable
# names: -
# remedy: preprocess_logits_for_metrics

# %%
import torch

CARD = torch.cuda.get_device_properties(0).total_memory
import tempfile
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(use_cache=False, n_layer=2))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 50257, (CARD >> 26, 512))]
args = TrainingArguments(
    tempfile.mkdtemp(), per_device_eval_batch_size=8, report_to=[], disable_tqdm=True
)

# %% oom
Trainer(model, args, eval_dataset=rows, compute_metrics=lambda p: {}).evaluate()

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
import gc

gc.collect()
Trainer(
    model,
    args,
    eval_dataset=rows,
    compute_metrics=lambda p: {},
    preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
).evaluate()
