tasks:
  executor_class: spotfit.commands.chain.Chain
