"""Sends a run's model to the Hugging Face Hub, with a card. docs/publishing.md says what a user sees."""
