"""The model as text, HTML, charts and the widget."""
