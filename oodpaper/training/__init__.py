"""The paper's training: Table 3's loop, and Algorithm 5's fine-tuning on pairs."""
