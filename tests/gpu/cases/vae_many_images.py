# The VAE decodes a whole batch of images at once.
# see: https://github.com/huggingface/diffusers/pull/1150
# cause: activations
# names: -
# remedy: enable_slicing

# %%
import torch
from torch import nn
CARD = torch.cuda.get_device_properties(0).total_memory
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
def pipeline(vae_width=128):
    with torch.device("cuda"):
        unet = UNet2DConditionModel(block_out_channels=(32,), down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), mid_block_type=None, layers_per_block=1, cross_attention_dim=8)
        vae = AutoencoderKL(block_out_channels=(vae_width,) * 4, down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4, sample_size=512, mid_block_add_attention=False)
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    return StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, requires_safety_checker=False)
pipe = pipeline()
given = dict(prompt_embeds=torch.zeros(1, 2, 8, device="cuda"), guidance_scale=1, num_inference_steps=1, output_type="pt")

# %% oom
images = pipe(num_images_per_prompt=CARD // 350_000_000, height=512, width=512, **given).images
