"""What to run first on a real GPU. docs/first-gpu.md is its manual."""
