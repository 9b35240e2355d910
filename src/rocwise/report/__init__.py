"""Figures, the page, Markdown and terminal tables. Draws what other packages computed."""
