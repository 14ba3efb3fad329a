"""Edits in the words of transformers."""

from gpumem_widget.fixes.rule import rules_in
from gpumem_widget.libraries.transformers.edits import gathering, generation, models, trainer
from gpumem_widget.model.facts import Record, TakesBatch

RULES = rules_in(trainer, gathering, generation, models)
_WIDTHS = "hidden_size d_model n_embd dim"
_ROWS = "logits last_hidden_state pooler_output image_embeds text_embeds start_logits end_logits"
CLASSES = (
    Record(
        "transformers.PreTrainedModel",
        _ROWS,
        "loss",
        states="last_hidden_state",
        widths=_WIDTHS,
        views="pooler_output",
    ),
    Record("peft.PeftModel", _ROWS, "loss"),
    TakesBatch("transformers.Pipeline"),
)
