"""Repeats the experiments of both papers, draws their figures and weighs their claims."""
