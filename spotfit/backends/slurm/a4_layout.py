"""Where things are on an A4 High cluster. Its four mounts show one bucket, each tuned for one use.

The login node has only the first of them.
"""

SHARED = "/gcs"
CHECKPOINTS = "/gcs-checkpoints"
TRAINING_DATA = "/gcs-training-data"
SERVING = "/gcs-model-serving"
MOUNTS = (SHARED, CHECKPOINTS, TRAINING_DATA, SERVING)
LOCAL_SSD = "/mnt/localssd"
PARTITION = "a4high"

# The machine types of a compute node, of Slurm's controller and of the login node.
MACHINE = "a4-highgpu-8g"
CONTROLLER = "n2-standard-80"
LOGIN_NODE = "n2-standard-8"
GPUS_IN_A_MACHINE = 8
FILESTORE_GIB = 10_240
