"""Where machines come from: each cloud, and Slurm."""
