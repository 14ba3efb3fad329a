# The base model is loaded again to merge an adapter.
# see: https://github.com/huggingface/transformers/issues/26203
# cause: duplicate_model
# names: model
# remedy: merge_and_unload

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig
config = LlamaConfig(hidden_size=8192, intermediate_size=8192, num_hidden_layers=int(CARD * 0.6) // (14 * 8192 * 8192))
with torch.device("cuda"):
    model = get_peft_model(AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), LoraConfig())

# %% oom
with torch.device("cuda"):
    base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
