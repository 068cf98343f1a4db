"""Where a job runs. Each target implements `spotfit.targets.target.Target`."""
