# A language model is built in float32, and would fit in 16 bits.
# see: https://github.com/huggingface/transformers/issues/26283
# cause: weights
# names: -
# remedy: bfloat16

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from transformers import AutoModelForCausalLM, LlamaConfig
config = LlamaConfig(hidden_size=8192, intermediate_size=8192, num_hidden_layers=int(CARD * 1.3) // (28 * 8192 * 8192))

# %% oom
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config)
