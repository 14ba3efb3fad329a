# room: 8
# remedy: transformers.edit-train-batch close
# %%
from tempfile import mkdtemp

from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

rows = [{"input_ids": torch.randint(50, (64,)), "labels": i % 2} for i in range(64)]
model = BertForSequenceClassification(BertConfig(vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256))
# %%
args = TrainingArguments(mkdtemp(), num_train_epochs=1, save_strategy="no", report_to="none", disable_tqdm=True)
args.per_device_train_batch_size = 32
trainer = Trainer(model=model, args=args, train_dataset=rows)
trainer.args.learning_rate = 0.01
# %% oom
output = trainer.train()
# %% check
assert output.global_step == 2 and trainer.args.learning_rate == 0.01
