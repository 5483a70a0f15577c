"""AUROC, FNR@95 and their intervals."""
