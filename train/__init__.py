"""The program in the container. `train.launch` prepares and watches a run; `accelerate launch -m train` trains."""
