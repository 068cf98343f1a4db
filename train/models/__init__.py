"""What the tasks share about models: downloads, LoRA, faster layers and caches of frozen outputs."""
