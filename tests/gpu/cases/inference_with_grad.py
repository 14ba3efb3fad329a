# One call of a model in eval mode, without no_grad, saves every activation for a backward pass that never comes.
# cause: activations
# names: -
# remedy: no_grad|inference_mode

# %%
import torch

CARD = torch.cuda.get_device_properties(0).total_memory
import timm

model = timm.create_model("resnet50").cuda().eval()
images = torch.randn(CARD // 50_000_000, 3, 224, 224, device="cuda")

# %% oom
scores = model(images)

# %% fix
1 / 0  # any new error displaces the old traceback

# %% fix
import gc

gc.collect()
with torch.no_grad():
    scores = model(images)
