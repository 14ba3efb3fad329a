# prepare_model_for_kbit_training converts the 16-bit weights to float32.
# see: https://github.com/huggingface/peft/issues/1149
# cause: weights
# names: model
# remedy: prepare_model_for_kbit_training

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from peft import prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, LlamaConfig
config = LlamaConfig(hidden_size=8192, intermediate_size=8192, num_hidden_layers=int(CARD * 0.6) // (14 * 8192 * 8192))
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

# %% oom
model = prepare_model_for_kbit_training(model)
model(torch.ones(1, 8, dtype=torch.long, device="cuda"));
