"""Views of a run: the terminal, HTML, figures and LaTeX."""
