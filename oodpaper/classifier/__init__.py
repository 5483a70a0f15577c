"""Any model as features and logits."""
