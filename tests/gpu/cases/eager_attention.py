# Eager attention on a long prompt.
# see: https://github.com/vllm-project/speculators/pull/881
# cause: activations
# names: -
# remedy: attn_implementation

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from transformers import LlamaConfig, LlamaForCausalLM
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(vocab_size=512, hidden_size=1024, intermediate_size=1024, num_hidden_layers=2, num_attention_heads=16, attn_implementation="eager")).half().eval()
prompt = torch.randint(3, 512, (1, int((CARD / 100) ** 0.5)), device="cuda")

# %% oom
with torch.no_grad():
    logits = model(prompt).logits
