# room: 3
# remedy: pieces.model same
# %%
from transformers import BatchEncoding, BertConfig, BertModel

encoder = BertModel(BertConfig(vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256)).eval()
encoded = BatchEncoding({"input_ids": torch.randint(3, 50, (48, 64))})
# %% oom
with torch.no_grad():
    vectors = encoder(**encoded.to(device)).pooler_output
# %% check
result = vectors
