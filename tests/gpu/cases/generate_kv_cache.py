# generate() on many long prompts at once: the key-value cache fills the card.
# cause: activations
# names: -
# remedy: KV cache

# %%
import torch

CARD = torch.cuda.get_device_properties(0).total_memory
from transformers import LlamaConfig, LlamaForCausalLM

with torch.device("cuda"):
    model = (
        LlamaForCausalLM(
            LlamaConfig(
                hidden_size=1024,
                intermediate_size=1024,
                num_hidden_layers=64,
                num_attention_heads=8,
            )
        )
        .half()
        .eval()
    )
prompts = torch.randint(3, 32000, (CARD // 200_000_000, 1024), device="cuda")

# %% oom
answers = model.generate(prompts, max_new_tokens=4, do_sample=False)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
import gc

gc.collect()
answers = [model.generate(part, max_new_tokens=4, do_sample=False) for part in prompts.chunk(4)]
