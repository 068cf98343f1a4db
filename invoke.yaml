tasks:
  executor_class: spotfit.chain.Chain
